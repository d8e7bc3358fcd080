#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace weir {

/// A double-ended queue in one circular array. Unlike std::deque it allocates only when it outgrows its
/// greatest size so far, and a popped element keeps its buffers for the next grow_back().
template <class T>
class Queue {
public:
    bool empty() const { return size_ == 0; }
    std::size_t size() const { return size_; }

    T& operator[](std::size_t index) { return items_[(head_ + index) & (items_.size() - 1)]; }
    T& front() { return items_[head_]; }
    const T& front() const { return items_[head_]; }
    T& back() { return (*this)[size_ - 1]; }

    /// Appends an element that still has the value of an earlier one.
    T& grow_back() {
        make_room();
        ++size_;
        return back();
    }
    void push_back(T item) { grow_back() = std::move(item); }

    void push_front(T item) {
        make_room();
        head_ = (head_ - 1) & (items_.size() - 1);
        ++size_;
        front() = std::move(item);
    }

    void pop_front() {
        head_ = (head_ + 1) & (items_.size() - 1);
        --size_;
    }

private:
    void make_room() {
        if (size_ < items_.size()) {
            return;
        }
        std::vector<T> larger(items_.empty() ? 2 : items_.size() * 2);
        for (std::size_t i = 0; i < size_; ++i) {
            larger[i] = std::move((*this)[i]);
        }
        items_ = std::move(larger);
        head_ = 0;
    }

    std::vector<T> items_;
    std::size_t head_ = 0;
    std::size_t size_ = 0;
};

}  // namespace weir
