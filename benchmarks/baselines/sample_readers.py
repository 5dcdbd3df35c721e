"""Shuffled samples of `series` from an array in memory, as each tool's users would cut them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.workloads.series import BATCH, CONTEXT, HORIZON, STEPS, WIDTH

_PER_SERIES = STEPS - CONTEXT - HORIZON + 1

Reader = Callable[[np.ndarray], Iterator[Any]]


def numpy_gather() -> Reader:
    """The limit: one copy for each sample, with no ids, masks or checksums, and no epoch."""

    def read(array: np.ndarray) -> Iterator[Any]:
        rows, random = array.reshape(-1, WIDTH), np.random.default_rng(0)
        samples = np.lib.stride_tricks.sliding_window_view(rows, (CONTEXT + HORIZON, WIDTH))[:, 0]
        while True:
            series, steps = np.divmod(
                random.integers(len(array) * _PER_SERIES, size=BATCH * 64), _PER_SERIES
            )
            for starts in (series * STEPS + steps).reshape(-1, BATCH):
                yield samples[starts]

    return read


def torch_dataset() -> Reader:
    import torch

    torch.set_num_threads(1)

    class Slices(torch.utils.data.Dataset):
        def __init__(self, array: np.ndarray) -> None:
            self._array = torch.from_numpy(array)

        def __len__(self) -> int:
            return len(self._array) * _PER_SERIES

        def __getitem__(self, index: int) -> Any:
            series, step = divmod(index, _PER_SERIES)
            rows = self._array[series, step : step + CONTEXT + HORIZON]
            return rows[:CONTEXT], rows[CONTEXT:]

    return lambda array: _forever(torch.utils.data.DataLoader(Slices(array), BATCH, shuffle=True))


def gluonts() -> Reader:
    import pandas as pd
    from gluonts import transform
    from gluonts.dataset.loader import as_stacked_batches
    from gluonts.itertools import Cyclic

    def read(array: np.ndarray) -> Iterator[Any]:
        start = pd.Period("2020-01-01", "h")
        splitter = transform.InstanceSplitter(
            target_field="target",
            is_pad_field="is_pad",
            start_field="start",
            forecast_start_field="forecast_start",
            instance_sampler=transform.ExpectedNumInstanceSampler(
                num_instances=10, min_past=CONTEXT, min_future=HORIZON
            ),
            past_length=CONTEXT,
            future_length=HORIZON,
        )
        entries = Cyclic([{"start": start, "target": each.T} for each in array]).stream()
        batches = as_stacked_batches(
            splitter.apply(entries, is_train=True),
            batch_size=BATCH,
            shuffle_buffer_length=4 * BATCH,
            field_names=["past_target", "future_target"],
        )
        return _forever(batches)

    return read


def pytorch_forecasting() -> Reader:
    import pandas as pd
    import torch
    from pytorch_forecasting import TimeSeriesDataSet

    torch.set_num_threads(1)

    def read(array: np.ndarray) -> Iterator[Any]:
        names = [f"x{n}" for n in range(WIDTH)]
        frame = pd.DataFrame(array.reshape(-1, WIDTH), columns=names)
        frame["series"], frame["step"] = np.divmod(np.arange(len(frame)), STEPS)
        dataset = TimeSeriesDataSet(
            frame,
            time_idx="step",
            target=names[0],
            group_ids=["series"],
            max_encoder_length=CONTEXT,
            max_prediction_length=HORIZON,
            time_varying_unknown_reals=names,
            target_normalizer=None,
            scalers=dict.fromkeys(names[1:]),
        )
        return _forever(dataset.to_dataloader(train=True, batch_size=BATCH))

    return read


def _forever(batches: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(batches))


# Each imports its tool, which is no part of the measurement, and gives the reader.
READERS: dict[str, Callable[[], Reader]] = {
    "a bare NumPy gather": numpy_gather,
    "a `torch` Dataset": torch_dataset,
    "GluonTS": gluonts,
    "pytorch-forecasting": pytorch_forecasting,
}
