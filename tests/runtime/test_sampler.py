import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from amlstack_runtime import ShardedSampler, Topology


def batches_by_rank(size, batch_size, world_size, epoch=0, **options):
    result = []
    for rank in range(world_size):
        sampler = ShardedSampler(size, batch_size, Topology(rank, world_size), **options)
        sampler.set_epoch(epoch)
        result.append(list(sampler))
        assert len(result[-1]) == len(sampler)
    return result


@given(st.integers(1, 300), st.integers(1, 16), st.integers(1, 8), st.integers(0, 99))
def test_training_ranks_take_equal_steps_on_disjoint_samples(size, batch_size, world_size, seed):
    assume(size >= batch_size * world_size)
    ranks = batches_by_rank(size, batch_size, world_size, seed=seed)
    steps = size // (batch_size * world_size)
    assert [[len(batch) for batch in rank] for rank in ranks] == [[batch_size] * steps] * world_size
    seen = [index for rank in ranks for batch in rank for index in batch]
    assert len(set(seen)) == len(seen)


@given(st.integers(0, 300), st.integers(1, 16), st.integers(1, 8))
def test_evaluation_sees_each_sample_once(size, batch_size, world_size):
    ranks = batches_by_rank(size, batch_size, world_size, train=False)
    assert sorted(i for rank in ranks for batch in rank for i in batch) == list(range(size))


def test_order_depends_on_seed_and_epoch_alone():
    first = batches_by_rank(64, 8, 1, seed=1)
    assert batches_by_rank(64, 8, 1, seed=1) == first
    assert batches_by_rank(64, 8, 1, seed=2) != first
    assert batches_by_rank(64, 8, 1, seed=1, epoch=1) != first
    halves = zip(*batches_by_rank(64, 4, 2, seed=1), strict=True)
    assert [sorted(a + b) for a, b in halves] == [sorted(batch) for batch in first[0]]


@given(
    st.integers(24, 200), st.sampled_from([1, 2, 3, 4]), st.sampled_from([1, 2, 3, 4]), st.data()
)
def test_a_resumed_sampler_goes_on_with_the_same_global_batches(size, before, after, data):
    def global_batches(samplers):
        return [sorted(sum(batches, [])) for batches in zip(*samplers, strict=True)]  # noqa: RUF017

    def samplers(world, batch_size, seed):
        return [
            ShardedSampler(size, batch_size, Topology(r, world), seed=seed) for r in range(world)
        ]

    unbroken, resumed = samplers(before, 12 // before, seed=5), samplers(after, 1, seed=0)
    whole = global_batches(unbroken)
    done = data.draw(st.integers(0, len(whole)))
    for _ in range(done):
        unbroken[0].advance()
    for sampler in resumed:
        sampler.load_state_dict(unbroken[0].state_dict())
        sampler.set_epoch(0)
    assert global_batches(resumed) == whole[done:]
    for sampler in unbroken + resumed:
        sampler.set_epoch(1)
    assert global_batches(resumed) == global_batches(unbroken) != whole


def test_a_world_that_cannot_share_the_global_batch_is_explained():
    state = ShardedSampler(64, 4, Topology(0, 2)).state_dict()
    with pytest.raises(ValueError, match=r"8 can't be shared by 3 processes. Use .*: 1, 2, 4, 8"):
        ShardedSampler(64, 4, Topology(0, 3)).load_state_dict(state)


def test_too_few_samples_are_refused():
    with pytest.raises(ValueError, match="smaller batch or fewer processes"):
        ShardedSampler(7, 4, Topology(0, 2))
