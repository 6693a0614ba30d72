"""Draws the embedded groups: a scatter, and density contours for each source."""

import io

import numpy as np
import scipy.stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Told apart by colour-blind readers, and by their markers in print.
_STYLES = (("#0072b2", "o"), ("#d55e00", "^"), ("#009e73", "s"))


def draw_clouds(clouds: list[tuple[str, np.ndarray]], title: str) -> bytes:
    """Named sets of points [G, 2] -> a PNG."""
    figure = Figure(figsize=(6.4, 5.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    handles = []
    for (_, points), (colour, marker) in zip(clouds, _STYLES, strict=False):
        _draw_density(axes, points, colour)
        x, y = points.T
        handles.append(axes.scatter(x, y, c=colour, marker=marker, edgecolors="white", s=42))
    legend = figure.legend(
        handles, [name for name, _ in clouds], loc="outside lower center", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A folder's name may hold dollar signs.
    axes.set(xlabel="MDS 1 (SWD × 1000)", ylabel="MDS 2 (SWD × 1000)", title=title)
    axes.set_aspect("equal", adjustable="datalim")
    axes.use_sticky_edges = False
    axes.spines[["top", "right"]].set_visible(False)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_density(axes: Axes, points: np.ndarray, colour: str) -> None:
    if len(points) < 3:
        return
    narrow, wide = np.linalg.eigvalsh(np.cov(points.T))
    if narrow <= 1e-6 * wide + 1e-12:
        return  # Points on a line have no density in the plane.
    density = scipy.stats.gaussian_kde(points.T)
    margin = 2.5 * np.sqrt(np.diag(density.covariance))
    x, y = np.meshgrid(*np.linspace(points.min(0) - margin, points.max(0) + margin, 100).T)
    z = density([x.ravel(), y.ravel()]).reshape(x.shape)
    levels = z.max() * np.array([0.2, 0.5, 0.8])
    axes.contourf(x, y, z, [levels[0], 2 * z.max()], colors=[colour], alpha=0.08)
    axes.contour(x, y, z, levels, colors=[colour], linewidths=0.8, alpha=0.6)
