"""How the settings of training follow the number of rows."""

import math

# Small batches are noisy, which regularises a small table. Large ones use a processor better.
LEAST_BATCH, MOST_BATCH = 32, 256
# Between those, a batch is a sixty-fourth of the rows, in whole vector widths.
BATCHES_IN_EPOCH, VECTOR_WIDTH = 64, 16
# Fewer steps miss a quick oscillation even in a small table. More gain little on a large one.
LEAST_STEPS, MOST_STEPS = 2000, 12_000
# Between those, the steps grow with the square root of the rows.
STEPS_FOR_ONE_ROW = 64
LEAST_EPOCHS = 5
# Like a prior, the penalty on the weights matters less as the rows grow.
LEAST_DECAY, DECAY_FOR_ONE_ROW = 0.01, 20
# Fewer held-out rows cannot tell two snapshots apart. More only cost time.
ENOUGH_VALIDATION_ROWS, MAX_VALIDATION_ROWS = 15, 2000


def batch_size(n_rows: int) -> int:
    size = VECTOR_WIDTH * (n_rows // (BATCHES_IN_EPOCH * VECTOR_WIDTH))
    return min(max(LEAST_BATCH, size), MOST_BATCH)


def n_steps(n_rows: int, steps_per_epoch: int) -> int:
    steps = min(max(LEAST_STEPS, int(STEPS_FOR_ONE_ROW * math.sqrt(n_rows))), MOST_STEPS)
    return max(steps, LEAST_EPOCHS * steps_per_epoch)


def weight_decay(n_rows: int) -> float:
    return LEAST_DECAY + DECAY_FOR_ONE_ROW / n_rows


def validation_rows(n_rows: int) -> int:
    """A tenth of the rows, but up to a fifth where that would be too few to judge by."""
    for_a_small_table = min(ENOUGH_VALIDATION_ROWS, n_rows // 5)
    return min(max(n_rows // 10, for_a_small_table), MAX_VALIDATION_ROWS)
