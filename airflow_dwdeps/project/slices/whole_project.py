"""The slices of a whole project, as `Wiring` asks for them node by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.lineage.names import split_name
from airflow_dwdeps.model.project import Input
from airflow_dwdeps.model.slices import Extent, Read
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.linking.node_drafts import NodeDraft, Request
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.project.linking.wiring import NodeSlices
from airflow_dwdeps.project.slices import findings
from airflow_dwdeps.project.slices.audits import audits_of
from airflow_dwdeps.project.slices.reads import Readers, drift_of
from airflow_dwdeps.project.slices.writes import LayoutOf, Writers, scratch_tables
from airflow_dwdeps.schedule.periods import overlap, sample_times


class Slices:
    def __init__(
        self,
        drafts: Sequence[NodeDraft],
        producers: Producers,
        answers: Answers,
        layout_of: LayoutOf,
    ) -> None:
        self._answers = answers
        self._writers = Writers(drafts, answers, layout_of)
        self._readers = Readers(self._writers, answers)
        self._makers = Counter(output.name for draft in drafts for output, _ in draft.outputs)
        self._tables = {split_name(name)[-1] for name in self._makers}
        # The nodes for which an edit to any file could change the result.
        self.open_nodes = self._writers.open_nodes | findings.unordered_writers(
            self._writers, producers
        )

    def of(self, draft: NodeDraft, inputs: Sequence[Input]) -> NodeSlices:
        """Also add to the node's findings. `inputs` answer its requests, in order."""
        writes = tuple(each.write for each in self._writers.of[draft].values())
        reads = self._readers.reads(draft, inputs)
        draft.findings += [
            *findings.not_repeatable(draft, writes),
            *findings.reads_itself(draft, self._writers, reads),
            *findings.overwritten_first(draft, inputs, self._writers, self._answers),
        ]
        scratch = tuple(sorted(scratch_tables(draft)))
        cleaned = list(self._cleaned(draft, reads))
        audits = audits_of(draft, self._writers.of[draft], self._tables)
        return NodeSlices(writes, reads, scratch, drift_of(draft, reads), cleaned, audits)

    def _cleaned(self, draft: NodeDraft, reads: Sequence[Read]) -> Iterator[Request]:
        for output, written in draft.outputs:
            writing = self._writers.of[draft].get(output.name)
            request = Request(output.name, written, Origin.PARSED, output.file, output.line)
            if self._makers[output.name] > 1:
                continue
            if not writing and any(scan.name == output.name for scan in draft.slices.scans):
                # It changes no rows, as with MSCK REPAIR TABLE, and queries those that are there.
                yield request
            if not writing or output.name not in writing.sources:
                continue
            # A node that reads only its own yesterday fills its day itself.
            own = [read for read in reads if read.table == output.name]
            wall = sample_times(draft.timing.schedule)[0]
            reads_own_day = any(
                read.written and overlap(period.at(wall), read.written.at(wall))
                for read in own
                if read.extent is Extent.DAYS
                for period in read.periods
            )
            if reads_own_day or (
                len(writing.sources) == 1 and all(r.extent is not Extent.DAYS for r in own)
            ):
                yield request
