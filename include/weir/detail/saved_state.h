// The state of a holding stage. Include <weir/plugin.h>: this file's name may change.

#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace weir::plugin {

/// Saves or restores the variables that it is called with: `saved(count_, sums_)`. It takes numbers, arrays
/// and structs that hold no pointer, and strings, vectors, deques, sets, maps and pairs of all these.
class SavedState {
public:
    /// Saves to the end of `bytes`.
    explicit SavedState(std::vector<std::byte>& bytes) : saved_(&bytes) {}
    /// Restores from `bytes`.
    explicit SavedState(std::span<const std::byte> bytes) : unread_(bytes) {}

    template <class... Variables>
    void operator()(Variables&... variables) {
        (transfer(variables), ...);
    }

private:
    template <class T>
    static constexpr bool is_pair = requires {
        typename T::first_type;
    };

    /// A map's keys are const, so its items are restored into a pair whose key is not.
    template <class T>
    static auto empty_item() {
        if constexpr (is_pair<T>) {
            return std::pair<std::remove_const_t<typename T::first_type>, typename T::second_type>();
        } else {
            return T();
        }
    }

    template <class T>
    void transfer(T& variable) {
        constexpr bool is_view = requires {
            variable.remove_prefix(0);
        }
        || requires {
            variable.subspan(0);
        };
        static_assert(!std::is_pointer_v<T> && !is_view, "a pointer means nothing to the next process");
        if constexpr (is_pair<T>) {
            (*this)(const_cast<std::remove_const_t<typename T::first_type>&>(variable.first),
                    variable.second);
        } else if constexpr (std::is_trivially_copyable_v<T>) {
            copy(&variable, sizeof variable);
        } else {
            static_assert(
                requires { variable.clear(); }, "name the members of this struct or array one by one");
            transfer_items(variable);
        }
    }

    template <class Container>
    void transfer_items(Container& items) {
        using Item = typename Container::value_type;
        std::size_t count = items.size();
        transfer(count);
        if constexpr (std::is_arithmetic_v<Item> && requires { &items.data()[0]; }) {
            items.resize(count);
            copy(items.data(), count * sizeof(Item));
        } else if (saved_ != nullptr) {
            for (const Item& item : items) {
                transfer(const_cast<Item&>(item));
            }
        } else {
            for (items.clear(); count != 0; --count) {
                auto item = empty_item<Item>();
                transfer(item);
                items.insert(items.end(), std::move(item));
            }
        }
    }

    /// Only a restore writes to `variable`.
    void copy(const void* variable, std::size_t size) {
        if (saved_ != nullptr) {
            const auto* bytes = static_cast<const std::byte*>(variable);
            saved_->insert(saved_->end(), bytes, bytes + size);
        } else if (size > unread_.size()) {
            throw std::runtime_error("state() names more than was saved");
        } else if (size != 0) {
            std::memcpy(const_cast<void*>(variable), unread_.data(), size);
            unread_ = unread_.subspan(size);
        }
    }

    std::vector<std::byte>* saved_ = nullptr;
    std::span<const std::byte> unread_;
};

}  // namespace weir::plugin
