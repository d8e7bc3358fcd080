#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

namespace weir {

/// A double-ended queue in a circular array. Unlike std::deque, it allocates only when it grows past its
/// largest size so far. A popped element keeps its buffers for grow_back() to reuse.
template <class T>
class Queue {
public:
    bool empty() const { return size_ == 0; }
    std::size_t size() const { return size_; }

    T& operator[](std::size_t index) { return items_[(head_ + index) & (items_.size() - 1)]; }
    T& front() { return items_[head_]; }
    const T& front() const { return items_[head_]; }
    T& back() { return (*this)[size_ - 1]; }

    /// Appends a recycled element, which still has its old value.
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

/// A list of at most `Capacity` items. It holds no pointer, so it can live in shared memory. Copying it
/// copies only the items in use.
template <class Item, std::size_t Capacity>
class FixedList {
public:
    FixedList() = default;
    FixedList(const FixedList& other) { *this = other; }
    FixedList& operator=(const FixedList& other) {
        if (this != &other) {
            size_ = std::min(other.size_, Capacity);
            std::copy_n(other.items_.begin(), size_, items_.begin());
        }
        return *this;
    }

    std::size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    bool full() const { return size_ == Capacity; }

    Item& operator[](std::size_t index) { return items_[index]; }
    const Item& operator[](std::size_t index) const { return items_[index]; }
    Item& back() { return items_[size_ - 1]; }
    const Item* begin() const { return items_.data(); }
    const Item* end() const { return items_.data() + size_; }

    /// The list must not be full.
    void insert(std::size_t index, const Item& item) {
        std::copy_backward(items_.data() + index, items_.data() + size_, items_.data() + size_ + 1);
        items_[index] = item;
        ++size_;
    }
    void push_back(const Item& item) { items_[size_++] = item; }

    Item take(std::size_t index) {
        const Item item = items_[index];
        std::copy(items_.data() + index + 1, items_.data() + size_, items_.data() + index);
        --size_;
        return item;
    }
    void clear() { size_ = 0; }

private:
    std::size_t size_ = 0;
    std::array<Item, Capacity> items_;
};

}  // namespace weir
