"""What the servers count for Prometheus. Worker processes share the counts through the files in a folder, which
`server.prepare_to_serve` names before this module loads."""

from prometheus_client import Counter, Histogram

from knowtrace.metrics_folder import reserve_counter_files

reserve_counter_files()

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

REQUESTS = Histogram(
    "knowtrace_request_seconds", "Requests, by their time.", ["method", "route", "status"], buckets=_BUCKETS_S
)
RESPONSES = Counter("knowtrace_posted_responses", "Responses that were posted, by what became of them.", ["fate"])
PREDICTIONS = Counter("knowtrace_predictions", "Predictions, by their basis.", ["basis"])
STATES = Counter("knowtrace_student_states", "Students' states that were looked for in the cache.", ["result"])
