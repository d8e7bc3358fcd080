#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weir {

class Value;

/// How a loss affects the quality of its run, from mildest to worst.
enum class LossEffect : std::uint8_t {
    /// The user asked for it, so the run stays good.
    chosen,
    /// Data was missing or wrong before it reached this host.
    degraded,
    /// Data was lost on this host or between nodes, or something broke.
    failed,
};

/// The verdict on a run, from the best to the worst.
enum class Quality : std::uint8_t { good, degraded, failed };

std::string_view to_text(LossEffect effect);
std::string_view to_text(Quality quality);

/// One way in which data can be lost or damaged. Every view of a run is built from loss_kinds().
struct LossKind {
    /// Where the supervisor finds the count.
    enum class Origin : std::uint8_t {
        /// A device or its driver counts it in the NamedCounters, under this name.
        counter,
        /// Like `counter`, for input that was dropped before its frames could be counted by source. Those
        /// frames leave gaps in the board's counter, so they are subtracted from `missing`.
        intake_counter,
        /// The count is derived from the ledger, the sources or the channels. See monitoring/assessment.h.
        accounts,
    };

    std::string_view name;
    /// What is counted, in the plural.
    std::string_view unit;
    LossEffect effect = LossEffect::failed;
    /// Tells the user what happened, and what to do where that is known.
    std::string_view sentence;
    Origin origin = Origin::counter;
};

/// All kinds of loss. A name has several rows if its effect depends on where it occurs, as on a lossy link.
std::span<const LossKind> loss_kinds();

/// The row with this name and effect, or nullptr. A recording from a later weir may name unknown kinds.
const LossKind* find_loss_kind(std::string_view name, LossEffect effect);

/// How much one device lost in one way.
struct Loss {
    std::string device;
    std::string kind;
    std::uint64_t count = 0;
    LossEffect effect = LossEffect::failed;

    bool operator==(const Loss&) const = default;
};

/// The quality of a run and its losses. A run can also fail for a reason that has no count, so the quality
/// may be worse than the losses alone imply.
struct Assessment {
    Quality quality = Quality::good;
    /// No entry has a count of zero.
    std::vector<Loss> losses;

    /// Adds the loss to the entry with the same device, kind and effect, and lowers the quality to match. A
    /// count of zero is ignored.
    void add(const Loss& loss);
    bool operator==(const Assessment&) const = default;
};

/// One line for the user, such as "board: 3 missing (frames). SENTENCE".
std::string describe(const Loss& loss);

/// Sets the keys `quality` and `losses` of `map`.
void write_assessment(const Assessment& assessment, Value& map);

/// Reads those two keys. Throws Error if they are not what write_assessment() writes.
Assessment read_assessment(const Value& map);

/// A snapshot of one node's verdict on its run. The supervisor sends it to its recorders, and over links to
/// the nodes downstream. A recording can therefore state the verdict without a report.
struct RunAssessment {
    /// A random value, shared by all snapshots of one run on one node.
    std::uint64_t id = 0;
    /// Among snapshots with the same id, the highest serial is the latest.
    std::uint64_t serial = 0;
    std::string node;
    std::uint64_t run = 0;
    /// The node had sent its last frame, so the counts were final.
    bool ended = false;
    Assessment assessment;
    /// Reasons for failure that no loss explains.
    std::vector<std::string> errors;

    bool operator==(const RunAssessment&) const = default;
};

/// A new value for RunAssessment::id.
std::uint64_t random_assessment_id();

/// Encodes JSON of under 64 KiB, so that it fits one message to a device or another node. If necessary it
/// leaves out errors, and then the mildest losses. The quality is never changed.
std::string encode_assessment(RunAssessment assessment);

/// Nothing if the text is not what encode_assessment() writes.
std::optional<RunAssessment> decode_assessment(std::string_view text);

/// The latest known assessment of each node's run.
class RunAssessments {
public:
    /// Stores the assessment and returns true, unless the same or a later one is already known.
    bool learn(const RunAssessment& assessment);

    /// By id.
    const std::map<std::uint64_t, RunAssessment>& all() const { return all_; }

private:
    std::map<std::uint64_t, RunAssessment> all_;
};

}  // namespace weir
