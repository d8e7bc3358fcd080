#pragma once

#include "transport/channel/message.h"
#include "transport/link/link.h"

namespace weir::transport::shmem {

/// Takes one peer's messages from a link, and checks all that the peer says. One thread uses it, but its
/// parts may go on any thread, and after it.
///
/// Parts point into the peer's arena, and keep their ticket open. Once they hold half the credit or a quarter
/// of the arena, further messages are copied, so parts that are kept never stop the sender.
class ShmemInlet {
public:
    enum class Taken : std::uint8_t { nothing, message, malformed, oversized };

    explicit ShmemInlet(ByteCount max_message_size);
    ShmemInlet(const ShmemInlet&) = delete;
    ShmemInlet& operator=(const ShmemInlet&) = delete;
    /// Returns the unread messages to the sender, and tells it which messages are still in use.
    ~ShmemInlet();

    /// The socket for the peer's LinkSender. This end keeps it open too, so that the link outlasts the
    /// peer, and the messages that the peer had sent can still be taken.
    int far_end() const { return ends_.second.get(); }
    /// Sets the credit that the peer's end of the link will have.
    void set_credit(std::uint32_t credit) { credit_ = credit; }

    /// `parts` must be empty. It is filled only if there is a message.
    Taken take(std::vector<Part>& parts);
    bool has_more() const { return link_.connected() && link_.has_handle(); }
    /// Whether a message has come only in part.
    bool is_joining() const { return join_.parts_left != 0; }

    /// Tells the sender of all that has been released.
    void flush();

    LinkReceiver& link() { return link_; }

private:
    class Loan;
    struct Join {
        std::vector<Part> parts;
        /// The number of parts that are not yet complete.
        std::size_t parts_left = 0;
        ByteCount bytes_left = 0;
        /// What is missing of the last part.
        ByteSpan gap;
    };

    Taken take_whole(const LinkReceiver::Received& received, std::vector<Part>& parts);
    Taken read_table(ByteView table, ByteView pool);
    Taken take_piece(const Handle& handle, ByteView piece, std::vector<Part>& parts);
    bool join(ByteView piece);
    Loan* lend(const LinkReceiver::Received& received, ByteCount bytes);
    void collect();
    void complete(Ticket ticket, std::uint32_t stamp, Fate fate);

    std::pair<Fd, Fd> ends_;
    LinkReceiver link_;
    ByteCount max_message_size_;
    std::uint32_t credit_ = 1;
    std::vector<ByteView> views_;
    Join join_;
    /// The rest of a split message that was dropped is not counted again.
    bool skipping_ = false;

    /// A stack of the loans whose parts have gone.
    std::shared_ptr<std::atomic<PartOwner*>> returned_;
    std::vector<Loan*> loans_;
    std::vector<Loan*> spare_loans_;
    ByteCount lent_bytes_ = 0;
    /// Completions not yet reported to the sender. A large message counts as several.
    std::size_t unflushed_ = 0;
};

}  // namespace weir::transport::shmem
