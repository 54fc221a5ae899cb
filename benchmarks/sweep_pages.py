"""The plots and the report of a fitted ensemble, as a user of pandas and Matplotlib would draw them."""

import base64

import numpy as np
import pandas as pd
from harness import SCRATCH
from sklearn.metrics import ConfusionMatrixDisplay, classification_report

from dsub_dask.analysis.drawing import new_figure, png_bytes

PLOTS = "plot_quality", "plot_feature_use", "plot_overlap", "plot_search", "plot_confusion"


class Pages:
    def __init__(self, model, frame: pd.DataFrame) -> None:
        self.model, self.truth, self.predicted = model, frame["y"], model.predict(frame)

    def png(self, plot: str) -> bytes:
        figure = new_figure(*((5.6, 4.6) if plot in ("plot_overlap", "plot_confusion") else (9, 4.4)))
        getattr(self, plot)(figure)
        return png_bytes(figure)

    def report(self) -> None:
        images = (
            f'<img src="data:image/png;base64,{base64.b64encode(self.png(p)).decode()}">' for p in PLOTS
        )
        tables = self.model.cv_results_, classification_report(self.truth, self.predicted, output_dict=True)
        page = "".join([*images, *(pd.DataFrame(table).to_html() for table in tables)])
        (SCRATCH / "sweep-peer.html").write_text(page)

    def held(self) -> np.ndarray:
        held = np.zeros((len(self.model.subspaces_), self.model.n_features_in_))
        np.put_along_axis(held, self.model.subspaces_, 1, axis=1)
        return held

    def plot_quality(self, figure) -> None:
        quality = pd.Series(self.model.feature_quality_, self.model.feature_names_in_).sort_values()
        named, curve = figure.subplots(1, 2)
        quality[-20:].plot.barh(ax=named)
        curve.plot(quality.to_numpy()[::-1])

    def plot_feature_use(self, figure) -> None:
        figure.subplots().imshow(self.held()[:, np.argsort(-self.model.feature_quality_)], aspect="auto")

    def plot_overlap(self, figure) -> None:
        held = self.held()
        figure.colorbar(figure.subplots().imshow(held @ held.T))

    def plot_search(self, figure) -> None:
        by_learner = pd.DataFrame(self.model.cv_results_).groupby("learner")
        for axes, (name, own) in zip(
            figure.subplots(1, len(by_learner), sharey=True), by_learner, strict=True
        ):
            axes.scatter(own["alpha"], own["score"], c=own["max_features"])
            axes.set_title(name)

    def plot_confusion(self, figure) -> None:
        ConfusionMatrixDisplay.from_predictions(self.truth, self.predicted, ax=figure.subplots())
