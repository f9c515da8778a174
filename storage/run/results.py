"""What each stage found or chose, as later stages see it. The manifest keeps these as JSON, so a field keeps its
name, and a new field needs a default that describes the folders written before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from graphshoal.settings.inputs import Repeats
from graphshoal.shape import Shape


class StageResult(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    backend: str
    """The libraries that really ran."""
    notes: list[str] = []
    seconds: float = 0.0
    """The runner measures this and the peak."""
    peak_memory_bytes: int = 0


class SideFeatures(BaseModel):
    """A file of features in a run with two kinds of node."""

    role: str
    """The input that it was given as."""
    first: int
    stop: int
    """It describes the nodes from `first` up to here."""
    id_column: str | None = None
    label_column: str | None = None
    has_header: bool | None = None


class IngestResult(StageResult):
    shape: Shape
    duplicates: int = 0
    loops: int = 0
    zero_weights: int = 0
    isolated: int = 0
    without_features: int = 0
    unmatched_labels: int = 0
    classes: list[str] = []
    """The names of the first label classes."""
    id_column: str | None = None
    """Of the feature table, as are the next two."""
    label_column: str | None = None
    has_header: bool | None = None
    repeats: Repeats | None = None
    """How repeated edges were combined. None up to release 0.2.0, which took the heaviest."""
    side_features: list[SideFeatures] = []

    def role_of(self, side: int) -> str | None:
        """The input that has the features of the sources (0) or the targets (1)."""
        node = side * self.shape.sources
        return next((file.role for file in self.side_features if file.first <= node < file.stop), None)

    @property
    def feature_files(self) -> list[SideFeatures]:
        """With one kind of node, `features` describes them all."""
        columns = {"id_column": self.id_column, "label_column": self.label_column, "has_header": self.has_header}
        return self.side_features or [SideFeatures(role="features", first=0, stop=self.shape.nodes, **columns)]


class FeaturesResult(StageResult):
    width: int
    """0 where there are no usable features."""
    text: bool = False
    """Whether all columns are word counts or rows of unit length."""
    reduced: bool = False
    """Whether they were projected onto principal components."""
    counted: list[bool] = []
    """Whether each group of columns holds counts. Empty unless the nodes' words are stored."""
    roles: list[str] = ["features"]
    """The inputs that were used, in the order of their columns."""


class PropagateResult(StageResult):
    width: int
    closure: float
    """The sampled clustering coefficient, less what the degrees explain."""
    gains: tuple[float, float] = (1.0, 1.0)
    """The factors that bring the rows of ÂX and of S_kX to a mean squared length of 1."""
    hop_weights: list[float] = []
    agreement: float | None = None
    """This and the next two are the stored names of `Homophily`'s fields. None without features."""
    related: bool = False
    close: bool = False

    @property
    def diffused_scale(self) -> float:
        return self.gains[1]


class TrainResult(StageResult):
    uses_encoder: bool
    loss: list[float]
    walks_per_second: dict[str, float]
    outline_seconds: float = 0
    """Of the search for the communities that I started from. It is the first part of the search for levels."""
    gpu_peak_bytes: int = 0


class LandmarksResult(StageResult):
    source: str
    """`features`, `graph`, or `graph and features`."""
    hops: int
    count: int


class AutoencodeResult(StageResult):
    width: int
    pieces: int
    """The connected components of the landmark graph."""
    loss: list[float] = []
    units: list[int] = []


class EmbedResult(StageResult):
    learned_width: int = 0
    """S3GC's embedding has this many learned columns, and then the smoothed features."""


class CommunitiesResult(StageResult):
    counts: list[int]
    """The communities of each level that the data supports, from the coarsest."""


class ClusterResult(StageResult):
    k: int
    sample_rows: int
    inertia: float = 0
    largest: int = 0
    smallest: int = 0
    curve: list[dict[str, Any]] = []
    """The score of each k that was tried."""
    start: str | None = None
    """The kind of candidate that was chosen."""
    scores: dict[str, float] = {}
    """The best of each kind."""
    sweeps: int = 0
    has_structure: bool = True
    feature_share: float | None = None
    """Of what the clusters explain; the rest is the edges'."""
    explanation: str = ""
    """Both of those, in a sentence."""
    strays: int = 0
    has_model: bool = False
    """Whether there is a block model for new nodes."""
    traits: list[str] = []
    """In folders of 0.2.0 and before, the matrices from which the block model takes its features."""


class LevelsResult(StageResult):
    counts: list[int]
    """The clusters of each level, from the coarsest."""
    chosen_level: int
    """The one that `cluster` equals, counted from 1."""


class CarryResult(StageResult):
    inherited: dict[str, dict[str, Any]]
    """The results of the stages that learned what an update reuses."""
    chosen_level: int
    has_levels: bool
    """False for a run of 0.2.0 or before, whose clusters are its only level."""
    next_ids: list[int]
    first_modularity: float | None
    """Of `cluster`, in the last run that was no update."""
    trained_share: float
    """Of the nodes, about this share was in that run."""


class FollowResult(StageResult):
    """What an update changed. The counts are for `cluster`."""

    came: int
    went: int
    stayed: int
    moved: int
    born: int
    died: int
    split: int
    merged: int
    fits: bool
    advice: str
    """Why a fresh run would be better, or empty."""
    chosen_level: int
    next_ids: list[int]
    """For each level, the lowest id that no cluster has ever had."""


class EvaluateResult(StageResult):
    scores: dict[str, Any]
    """As they stand in metrics.json."""


class SummaryResult(StageResult):
    largest: list[tuple[int, int, str]]
    """The number, size and name of the largest clusters."""
    confidence: float = 0.0
    """The mean over all nodes."""
    features: int = 0
    """How many the nodes have, with each word and category as one."""


R = TypeVar("R", bound=StageResult)


@dataclass(frozen=True)
class Results:
    """The results of some finished stages. Asking for any other raises KeyError."""

    stored: Mapping[str, Mapping[str, Any]]

    def __contains__(self, stage: str) -> bool:
        return stage in self.stored

    def each(self) -> dict[str, StageResult]:
        """What all stages have in common, in the order in which they ran."""
        return {stage: self._read(stage, StageResult) for stage in self.stored}

    @property
    def ingest(self) -> IngestResult:
        return self._read("ingest", IngestResult)

    @property
    def features(self) -> FeaturesResult:
        return self._read("features", FeaturesResult)

    @property
    def propagate(self) -> PropagateResult:
        return self._read("propagate", PropagateResult)

    @property
    def train(self) -> TrainResult:
        return self._read("train", TrainResult)

    @property
    def landmarks(self) -> LandmarksResult:
        return self._read("landmarks", LandmarksResult)

    @property
    def autoencode(self) -> AutoencodeResult:
        return self._read("autoencode", AutoencodeResult)

    @property
    def embed(self) -> EmbedResult:
        return self._read("embed", EmbedResult)

    @property
    def cluster(self) -> ClusterResult:
        return self._read("cluster", ClusterResult)

    @property
    def levels(self) -> LevelsResult:
        return self._read("levels", LevelsResult)

    @property
    def carry(self) -> CarryResult:
        return self._read("carry", CarryResult)

    @property
    def follow(self) -> FollowResult:
        return self._read("follow", FollowResult)

    @property
    def evaluate(self) -> EvaluateResult:
        return self._read("evaluate", EvaluateResult)

    @property
    def summary(self) -> SummaryResult:
        return self._read("summary", SummaryResult)

    def _read(self, stage: str, kind: type[R]) -> R:
        """An update trains nothing, and answers for those stages with the results that it has inherited."""
        stored = self.stored if stage in self or "carry" not in self else self.stored["carry"]["inherited"]
        return kind.model_validate(stored[stage])
