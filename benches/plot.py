"""Draws docs/speed.svg from docs/performance.md. Needs `pip install matplotlib`."""

import matplotlib.pyplot as plt
from publish import PAGE, rows_of

COLOURS = {"Ours": "#1a7f37", "CV-CUDA": "#d1700a", "NPP": "#6e5bc4"}
JOBS = {
    "3840x2160 NV12 to RGB": "NV12 to RGB, 4K",
    "3840x2160 YUY2 to RGB": "YUY2 to RGB, 4K",
    "1920x1080 NV12 to 640x640 float32": "1080p to a tensor",
    "3840x2160 NV12 to 640x640 float32": "4K to a tensor",
    "32 x 1920x1080 NV12 to 640x640 float32": "32 x 1080p to a tensor",
    "3840x2160 GRAY8, erode rect 3x3": "erode 3x3, 4K",
    "3840x2160 GRAY8, erode rect 15x15": "erode 15x15, 4K",
    "3840x2160 GRAY8, erode rect 63x63": "erode 63x63, 4K",
    "3840x2160 GRAY8, erode ellipse 15x15": "erode ellipse 15x15, 4K",
    "GRAY8, gaussian 9": "Gaussian 9x9, 1080p",
    "GRAY8, bilateral 9": "bilateral 9x9, 1080p",
    "GRAY8, equalize": "equalize, 1080p",
}


def main() -> None:
    lines = PAGE.read_text().splitlines()
    rows = {row[0]: dict(zip(columns, row, strict=False)) for _, columns, row in rows_of(lines)}
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.set_yticks(range(len(JOBS)), JOBS.values())
    for name, colour in COLOURS.items():
        measured = [(at, rows[job]) for at, job in enumerate(JOBS) if rows[job].get(name)]
        ratios = [float(row[name]) / float(row["Floor"]) for _, row in measured]
        label = "cudavision" if name == "Ours" else name
        axes.scatter(ratios, [at for at, _ in measured], color=colour, label=label, zorder=2)
    axes.set(xscale="log", xlabel="Time over that of a copy of the job's bytes, on an H100")
    ticks = [1, 2, 5, 10, 20, 50, 100, 200]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.invert_yaxis()
    axes.grid(color="#e4e4e4")
    axes.legend()
    figure.savefig(PAGE.with_name("speed.svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
