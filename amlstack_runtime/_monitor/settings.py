"""The environment variables that steer the monitor."""

# A job may set these three, and the flags of `submit` set the first two.
SWITCH = "AMLSTACK_MONITOR"  # "on" or "off"
MAX_IDLE = "AMLSTACK_MAX_IDLE"  # the seconds without progress after which the job is stopped
WARN_IDLE = "AMLSTACK_WARN_IDLE"  # the seconds without progress before a warning

GPUS = "AMLSTACK_GPUS"  # how many NVIDIA GPUs a node must have; Azure's back end sets it
PROBES = "AMLSTACK_MONITOR_PROBES"  # the probes' folder; the monitor sets it once it runs

SHORTEST_IDLE_SECONDS = 2  # It takes a few samples to see that a rank gets on.
