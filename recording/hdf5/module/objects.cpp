#include "recording/hdf5/module/objects.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "core/error.h"

namespace weir::recording::hdf5 {
namespace {

herr_t keep_innermost(unsigned depth, const H5E_error2_t* error, void* cause) {
    if (depth == 0 && error->desc != nullptr) {
        *static_cast<std::string*>(cause) = error->desc;
    }
    return 0;
}

Id create_file(const std::string& path) {
    // The library's exit handler crashes on a file that could not be closed, as on a full disk.
    H5dont_atexit();
    check(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr));
    const Id access(H5Pcreate(H5P_FILE_ACCESS));
    // Without a chunk cache, a write fails in the call that asks for it.
    check(H5Pset_cache(access, 0, 1, 0, 1));
    // Nobody else knows the temporary name, and some cluster file systems have no locks.
    check(H5Pset_file_locking(access, false, true));
    const Id creation(H5Pcreate(H5P_FILE_CREATE));
    check(H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    try {
        return Id(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access));
    } catch (const Error&) {
        ::unlink(path.c_str());
        throw;
    }
}

Id utf8_links() {
    Id list(H5Pcreate(H5P_LINK_CREATE));
    check(H5Pset_char_encoding(list, H5T_CSET_UTF8));
    return list;
}

void set_attribute(hid_t object, const char* name, hid_t type, const void* value) {
    const Id scalar(H5Screate(H5S_SCALAR));
    const Id attribute(H5Acreate2(object, name, type, scalar, H5P_DEFAULT, H5P_DEFAULT));
    check(H5Awrite(attribute, type, value));
}

std::vector<hsize_t> with_rows(hsize_t rows, std::vector<hsize_t> row) {
    row.insert(row.begin(), rows);
    return row;
}

ByteCount size_of(hid_t type, const std::vector<hsize_t>& row) {
    ByteCount size = H5Tget_size(type);
    for (const hsize_t length : row) {
        if (length == 0 || length > gib / size) {
            throw Error("an array's rows must have between 1 byte and 1 GiB");
        }
        size *= length;
    }
    return size;
}

}  // namespace

void check(std::int64_t result) {
    if (result >= 0) {
        return;
    }
    std::string cause = "the HDF5 library gives no cause";
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
    // The message for a failed system call is a page long, and only its errno is useful.
    const std::string_view mark = "errno = ";
    const std::size_t at = cause.rfind(mark);
    throw Error(at == std::string::npos ? cause : errno_text(std::atoi(cause.c_str() + at + mark.size())));
}

Id::~Id() {
    if (id_ >= 0) {
        H5Idec_ref(id_);
    }
}

File::File(const std::string& path)
    : path_(path), temporary_(fmt::format("{}.{}.part", path, ::getpid())), file_(create_file(temporary_)) {}

File::~File() {
    ::unlink(temporary_.c_str());
}

void File::close() {
    check(H5Fclose(file_.release()));
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) {
        throw_errno("cannot rename " + temporary_);
    }
}

std::string link_name(std::string_view text) {
    std::string name;
    for (const char letter : text) {
        const bool special = letter == '/' || letter == '%' || letter == '#' || letter == '\0' || text == ".";
        name += special ? fmt::format("%{:02X}", static_cast<int>(letter)) : std::string(1, letter);
    }
    return name.empty() ? "%" : name;
}

Id make_group(hid_t parent, const std::string& name) {
    return Id(H5Gcreate2(parent, name.c_str(), utf8_links(), H5P_DEFAULT, H5P_DEFAULT));
}

void set_text(hid_t object, const char* name, const std::string& text) {
    const Id type(H5Tcopy(H5T_C_S1));
    check(H5Tset_size(type, H5T_VARIABLE));
    check(H5Tset_cset(type, H5T_CSET_UTF8));
    const char* const start = text.c_str();
    set_attribute(object, name, type, &start);
}

void set_count(hid_t object, const char* name, std::uint64_t count) {
    set_attribute(object, name, H5T_NATIVE_UINT64, &count);
}

void set_number(hid_t object, const char* name, double number) {
    set_attribute(object, name, H5T_NATIVE_DOUBLE, &number);
}

Id numpy_type(const std::string& dtype) {
    const std::size_t start = std::min(dtype.find_first_not_of("<>|"), dtype.size());
    const std::string code = dtype.substr(start);
    if (code == "c8" || code == "c16") {
        // HDF5 has no complex numbers. h5py takes this pair for one.
        const Id half = numpy_type(dtype.substr(0, start) + (code == "c8" ? "f4" : "f8"));
        Id pair(H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(half)));
        check(H5Tinsert(pair, "r", 0, half));
        check(H5Tinsert(pair, "i", H5Tget_size(half), half));
        return pair;
    }
    const std::map<std::string, hid_t> types = {
        {"u1", H5T_STD_U8LE},   {"u2", H5T_STD_U16LE},  {"u4", H5T_STD_U32LE}, {"u8", H5T_STD_U64LE},
        {"i1", H5T_STD_I8LE},   {"i2", H5T_STD_I16LE},  {"i4", H5T_STD_I32LE}, {"i8", H5T_STD_I64LE},
        {"f2", H5T_IEEE_F32LE}, {"f4", H5T_IEEE_F32LE}, {"f8", H5T_IEEE_F64LE}};
    const auto found = types.find(code);
    if (found == types.end()) {
        throw Error(fmt::format("there is no HDF5 type for the dtype '{}'", dtype));
    }
    Id type(H5Tcopy(found->second));
    if (code == "f2") {
        // IEEE 754 binary16: the sign at bit 15, 5 bits of exponent at bit 10, and 10 of mantissa.
        check(H5Tset_fields(type, 15, 10, 5, 0, 10));
        check(H5Tset_size(type, 2));
        check(H5Tset_ebias(type, 15));
    }
    check(H5Tset_order(type, dtype.starts_with('>') ? H5T_ORDER_BE : H5T_ORDER_LE));
    return type;
}

Id flag_type() {
    Id type(H5Tenum_create(H5T_NATIVE_INT8));
    for (const std::int8_t value : {0, 1}) {
        check(H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value));
    }
    return type;
}

Dataset::Dataset(hid_t group, const std::string& name, hid_t type, std::uint64_t expected_rows,
                 const std::vector<hsize_t>& row)
    : type_(H5Tcopy(type)),
      shape_(with_rows(0, row)),
      row_size_(size_of(type, row)),
      chunk_rows_(std::max<hsize_t>(std::min<hsize_t>(expected_rows, mib / row_size_), 1)),
      dataset_(create(group, name)) {}

Id Dataset::create(hid_t group, const std::string& name) const {
    const int rank = static_cast<int>(shape_.size());
    std::vector<hsize_t> bound = shape_;
    bound[0] = H5S_UNLIMITED;
    const Id space(H5Screate_simple(rank, shape_.data(), bound.data()));
    const Id creation(H5Pcreate(H5P_DATASET_CREATE));
    bound[0] = chunk_rows_;
    check(H5Pset_chunk(creation, rank, bound.data()));
    check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
    return Id(H5Dcreate2(group, name.c_str(), type_, space, utf8_links(), creation, H5P_DEFAULT));
}

void Dataset::append(ByteView rows) {
    const ByteCount chunk = chunk_rows_ * row_size_;
    while (!rows.empty()) {
        const ByteView part = rows.first(std::min<ByteCount>(rows.size(), chunk - held_.size()));
        held_.insert(held_.end(), part.begin(), part.end());
        rows = rows.subspan(part.size());
        if (held_.size() == chunk) {
            flush();
        }
    }
}

std::pair<Id, Id> Dataset::select(hsize_t first, hsize_t rows) const {
    std::vector<hsize_t> start(shape_.size(), 0);
    std::vector<hsize_t> count = shape_;
    start[0] = first;
    count[0] = rows;
    Id stored(H5Dget_space(dataset_));
    check(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    return {Id(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr)), std::move(stored)};
}

void Dataset::flush() {
    if (held_.empty()) {
        return;
    }
    const hsize_t count = held_.size() / row_size_;
    shape_[0] += count;
    check(H5Dset_extent(dataset_, shape_.data()));
    const auto [in_memory, in_file] = select(shape_[0] - count, count);
    check(H5Dwrite(dataset_, type_, in_memory, in_file, H5P_DEFAULT, held_.data()));
    held_.clear();
}

void Dataset::read_chunk(std::uint64_t first, std::vector<std::byte>& bytes) const {
    const hsize_t count = std::min<hsize_t>(chunk_rows_, rows() - first);
    bytes.resize(count * row_size_);
    const auto [in_memory, in_file] = select(first, count);
    check(H5Dread(dataset_, type_, in_memory, in_file, H5P_DEFAULT, bytes.data()));
}

}  // namespace weir::recording::hdf5
