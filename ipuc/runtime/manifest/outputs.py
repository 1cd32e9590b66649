"""Collecting an output as its document asks."""

import numpy as np

from ipuc.arrays import check_fit
from ipuc.bundle.ranks import Ranks
from ipuc.bundle.signature import Port
from ipuc.dtypes import Array, DType
from ipuc.errors import Error
from ipuc.runtime.feeding.sinks import make_sink
from ipuc.runtime.manifest.document import Output
from ipuc.runtime.manifest.expecting import compare
from ipuc.runtime.manifest.inputs import Feed
from ipuc.runtime.manifest.loading import Loader, located


class Collector:
    """One output's sink, and what becomes of its contents."""

    def __init__(self, name: str, port: Port, output: Output, feed: Feed, loader: Loader) -> None:
        self._name = name
        self._port = port
        self._output = output
        self._feed = feed
        transfers = None if port.transfers is None else feed.runs * port.transfers
        self.bytes = (transfers or 0) * port.together.nbytes * (output.keep == "all")
        self.has_padding = bool(feed.paddings and output.files) and not output.rows
        with located(output.span):
            self.sink = make_sink(port.together, output.keep, transfers)
            self._real_rows = self._count_real_rows() if output.rows and feed.paddings else None
        if output.expect is not None:
            self._expected = loader.load(output.expect.data, name, port.type.shape)
            with located(output.expect.data.span):
                check_fit(self._expected, DType.f64, f"what is expected of `{name}`")

    def result(self, ranks: Ranks) -> Array:
        """Only the first rank's has all the replicas."""
        transfers = self.sink.result(self._feed.bare and not self._output.rows)
        if ranks.count > 1:
            transfers = np.concatenate(ranks.gathered(transfers), -self._port.together.rank)
        if not self._output.rows or ranks.rank:
            return transfers
        row_shape = self._port.type.shape[1:]
        rows = len(transfers) * self._rows_per_transfer
        if self._real_rows is None:
            return transfers.reshape(rows, *row_shape)
        epochs = self._feed.epochs
        by_epoch = transfers.reshape(epochs, rows // epochs, *row_shape)
        return by_epoch[:, : self._real_rows].reshape(epochs * self._real_rows, *row_shape)

    def mismatch(self, result: Array) -> Error | None:
        if self._output.expect is None:
            return None
        return compare(self._name, result, self._expected, self._output.expect)

    @property
    def _rows_per_transfer(self) -> int:
        return self._port.share.replicas * (self._port.type.shape or (1,))[0]

    def _count_real_rows(self) -> int:
        """How many of an epoch's rows do not come from padding."""
        runs = self._feed.runs // self._feed.epochs
        rows = runs * (self._port.transfers or 0) * self._rows_per_transfer
        share = self._feed.paddings[0].real_share
        keeps_known_rows = self._port.transfers is not None and self._output.keep == "all"
        for padding in self._feed.paddings:
            in_step = rows % padding.padded == 0 and padding.real_share == share
            one_for_one = self._port.transfers == padding.cut.port.transfers
            if not (keeps_known_rows and one_for_one and in_step):
                raise Error(
                    f"the padding cannot be taken out of `{self._name}`: its rows do not "
                    f"correspond to those of the input `{padding.cut.name}`",
                    hint="leave out `rows`, or say `remainder: drop`",
                )
        return int(rows * share)
