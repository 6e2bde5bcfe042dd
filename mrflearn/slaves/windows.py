"""Finding the rows of overlapping cliques that a window leaves as it slides over a line or an image."""

import numpy as np

# The cliques whose neighbours are searched for a way of sliding.
_PROBES = 8


def sliding_rows(cliques: np.ndarray) -> tuple[np.ndarray, int, list[list[int]]]:
    """An order in which to read a clique's nodes, a stride, and rows of cliques that hold each one once.

    Read in that order, a clique is the one before it in its row moved on by `stride` new nodes. So a 3×3
    window that moves right is read by columns, with stride 3. A clique that overlaps no other is its own row.
    """
    reading, stride = _best_slide(cliques)
    windows, overlap = cliques[:, reading].tolist(), cliques.shape[1] - stride
    if not overlap:
        return reading, stride, [[c] for c in range(len(windows))]
    by_start = {tuple(window[:overlap]): c for c, window in enumerate(windows)}
    after = [by_start.get(tuple(window[stride:])) for window in windows]
    followers, taken, rows = set(after), set(), []
    for start in sorted(range(len(windows)), key=followers.__contains__):
        row: list[int] = []
        c: int | None = start
        seen = set(windows[start][:overlap])
        # A row ends before it comes back to one of its nodes, as it would on a ring.
        while c is not None and c not in taken and seen.isdisjoint(windows[c][overlap:]):
            seen.update(windows[c][overlap:])
            taken.add(c)
            row.append(c)
            c = after[c]
        if row:
            rows.append(row)
    return reading, stride, rows


def _best_slide(cliques: np.ndarray) -> tuple[np.ndarray, int]:
    """The reading order and stride of the largest overlap between a few cliques and their neighbours."""
    order = cliques.shape[1]
    best = np.arange(order), order
    for probe in cliques[:: -(-len(cliques) // _PROBES)]:
        shared = np.isin(cliques, probe).sum(axis=1)
        for other in np.argsort(-shared, kind="stable")[: 2 * _PROBES]:
            stride = order - int(shared[other])
            if 0 < stride < best[1] and (reading := _reading(probe.tolist(), cliques[other].tolist())):
                best = np.array(reading), stride
    return best


def _reading(window: list[int], moved: list[int]) -> list[int] | None:
    """The order of positions in which `moved` starts with the end of `window`, if there is one."""
    tracks = [[i] for i, node in enumerate(window) if node not in moved]
    for track in tracks:
        while moved[track[-1]] in window:
            track.append(window.index(moved[track[-1]]))
    tracks.sort(key=len, reverse=True)
    if sum(map(len, tracks)) < len(window) or len(tracks[0]) > len(tracks[-1]) + 1:
        return None
    return [tracks[i % len(tracks)][i // len(tracks)] for i in range(len(window))]
