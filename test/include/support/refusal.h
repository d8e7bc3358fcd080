#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "core/error.h"

namespace weir::test {

/// Succeeds when `action` throws a UsageError whose message holds `part`.
template <class Action>
::testing::AssertionResult refuses(Action action, std::string_view part) {
    try {
        action();
    } catch (const UsageError& error) {
        if (std::string_view(error.what()).find(part) != std::string_view::npos) {
            return ::testing::AssertionSuccess();
        }
        return ::testing::AssertionFailure() << "\"" << error.what() << "\" lacks \"" << part << "\"";
    }
    return ::testing::AssertionFailure() << "nothing was refused with \"" << part << "\"";
}

}  // namespace weir::test
