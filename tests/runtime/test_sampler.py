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


def test_too_few_samples_are_refused():
    with pytest.raises(ValueError, match="smaller batch or fewer processes"):
        ShardedSampler(7, 4, Topology(0, 2))
