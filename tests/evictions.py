"""The flags that evict the quickstart once it has a whole checkpoint, on a machine of any speed.

No machine ends the quickstart within the interval, so there is a checkpoint before the last one.
The first is whole by the time that another appears. The pattern takes nearly any later one, since
each is soon deleted and might be missed.
"""

EVICT_THE_QUICKSTART = (
    *("--set", "inputs.checkpoint_seconds=0.25"),
    *("--preempt-on", "checkpoints/checkpoint-*[2-9]/complete.json"),
)
