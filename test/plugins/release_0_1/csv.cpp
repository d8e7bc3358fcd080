// A sink: appends a line for each frame to a file, with its stream, number, arrival, length and one field.

#include <fcntl.h>
#include <unistd.h>
#include <weir/plugin.h>

#include <cerrno>
#include <system_error>

using namespace weir::plugin;

class Csv final : public Sink {
public:
    static Description describe() {
        return {.options = {
                    {.name = "file", .kind = Kind::path, .help = "The file to add to.", .required = true},
                    {.name = "field", .kind = Kind::field, .help = "The last column.", .required = true},
                }};
    }

    explicit Csv(const Host& host)
        : path_(host.text("file")),
          field_(host.text("field")),
          file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
        require(file_ >= 0);
        // A process that was killed may have left half a line. That frame comes again.
        off_t end = ::lseek(file_, 0, SEEK_END);
        char last = 0;
        while (host.restarted() && end > 0 && ::pread(file_, &last, 1, end - 1) == 1 && last != '\n') {
            require(::ftruncate(file_, --end) == 0);
        }
    }
    Csv(const Csv&) = delete;
    Csv& operator=(const Csv&) = delete;
    ~Csv() override { ::close(file_); }

    void write(const Frame& frame) override {
        for (const std::uint64_t value : {frame.stream(), frame.number(), frame.arrival()}) {
            lines_ += std::to_string(value) + ',';
        }
        lines_ += std::to_string(frame.bytes().size()) + ',' + std::to_string(frame.field(field_)) + '\n';
    }

    void flush() override {
        while (!lines_.empty()) {
            const ssize_t written = ::write(file_, lines_.data(), lines_.size());
            require(written > 0);
            lines_.erase(0, static_cast<std::size_t>(written));
        }
    }

private:
    void require(bool succeeded) const {
        if (!succeeded) {
            throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
        }
    }

    std::string path_;
    std::string field_;
    int file_;
    std::string lines_;
};

WEIR_PLUGIN(Csv)
