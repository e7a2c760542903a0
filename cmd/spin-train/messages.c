#include "cmd/spin-train/messages.h"

static const char *const order_names[] = {
    [ORDER_TRAIN] = "train",   [ORDER_STOP] = "stop",   [ORDER_HALT] = "halt",
    [ORDER_RESCUE] = "rescue", [ORDER_LEAVE] = "leave", NULL,
};
static const char *const end_names[] = {
    [RANK_FINISHED] = "finished", [RANK_STOPPED] = "stopped", [RANK_HALTED] = "halted", [RANK_FAILED] = "failed", NULL,
};

/* clang-format off */
static const Codec beat_codec = {.members = (const CodecMember[]){{0}}};

static CODEC(order_codec, OrderMessage, MEMBERS(REQUIRED(OrderMessage, order, .names = order_names)));

static CODEC(exit_codec, ExitMessage, MEMBERS(REQUIRED(ExitMessage, exit_code)));

static CODEC(ended_codec, EndedReport, MEMBERS(
    REQUIRED(EndedReport, how, .names = end_names),
    OPTIONAL(EndedReport, error),
    OPTIONAL(EndedReport, is_bad_input)));

UNION(to_follower,
    [TO_FOLLOWER_BEAT] = {"beat", &beat_codec},
    [TO_FOLLOWER_START] = {"start", &engine_setup_codec},
    [TO_FOLLOWER_ORDER] = {"order", &order_codec},
    [TO_FOLLOWER_EXIT] = {"exit", &exit_codec});

UNION(to_leader,
    [TO_LEADER_PROGRESS] = {"progress", &progress_report_codec},
    [TO_LEADER_METRIC] = {"metric", &metric_report_codec},
    [TO_LEADER_SAVED] = {"saved", &saved_report_codec},
    [TO_LEADER_HALTED] = {"halted", &halted_report_codec},
    [TO_LEADER_ENDED] = {"ended", &ended_codec},
    [TO_LEADER_BEAT] = {"beat", &beat_codec});
/* clang-format on */
