#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

/// The entry point of every unit test program. With CI=true, a skipped test fails the run.
int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    const int status = RUN_ALL_TESTS();
    const char* ci = std::getenv("CI");
    const int skipped = testing::UnitTest::GetInstance()->skipped_test_count();
    if (skipped != 0 && ci != nullptr && std::string_view(ci) == "true") {
        std::fprintf(stderr, "no test may skip in CI, but %d did\n", skipped);
        return EXIT_FAILURE;
    }
    return status;
}
