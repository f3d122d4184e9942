"""Benchmark the commits that have no results yet, and publish the asv site with local copies of its scripts."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from asv_benchmarks.tools import airspeed, machine

SITE = machine.ROOT / ".asv/html"
PACKAGES = Path(__file__).with_name("node_modules")

# What asv's page loads from other hosts, and the same file in the packages of package.json.
LOCAL_COPIES = {
    "jquery-3.3.1.min.js": "jquery/dist/jquery.min.js",
    "jquery.flot.min.js": "flot/jquery.flot.js",
    "jquery.flot.time.min.js": "flot/jquery.flot.time.js",
    "jquery.flot.selection.min.js": "flot/jquery.flot.selection.js",
    "jquery.flot.categories.min.js": "flot/jquery.flot.categories.js",
    "jquery.flot.orderBars.js": "flot-orderbars/js/jquery.flot.orderBars.js",
    "stupidtable.min.js": "stupid-table-plugin/stupidtable.min.js",
    "md5.min.js": "blueimp-md5/js/md5.min.js",
    "bootstrap.min.js": "bootstrap/dist/js/bootstrap.min.js",
    "bootstrap.min.css": "bootstrap/dist/css/bootstrap.min.css",
}
REMOTE_FILE = re.compile(r'(src|href)="https://[^"]*/([^"/]+\.(?:js|css))"(?: integrity="[^"]*")?')


def with_local_scripts(page: str) -> str:
    def local(link: re.Match[str]) -> str:
        attribute, name = link.groups()
        if name not in LOCAL_COPIES:
            sys.exit(f"asv's page loads {name}, which LOCAL_COPIES in {__file__} lacks")
        return f'{attribute}="vendor/{LOCAL_COPIES[name]}"'

    return REMOTE_FILE.sub(local, page)


def hide_unmeasured() -> None:
    """asv would show an empty tile for each benchmark that was never selected."""
    path = SITE / "index.json"
    index = json.loads(path.read_text("utf-8"))
    measured = {graph.stem for graph in SITE.glob("graphs/summary/*.json")}
    index["benchmarks"] = {name: about for name, about in index["benchmarks"].items() if name in measured}
    path.write_text(json.dumps(index), "utf-8")


def publish() -> None:
    if status := airspeed.asv("publish").status:
        sys.exit(status)
    hide_unmeasured()
    # Whole packages, for their licences and fonts.
    shutil.copytree(PACKAGES, SITE / "vendor", ignore=shutil.ignore_patterns(".*", "examples", "src", "tests"))
    page = SITE / "index.html"
    page.write_text(with_local_scripts(page.read_text("utf-8")), "utf-8")
    print(f"Published {SITE}. To see it: .venv/bin/python -m asv preview --browser")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make dashboard ARGS=", description=__doc__)
    parser.add_argument("revisions", nargs="*", help="commits or ranges, such as v0.1.0..main")
    parser.add_argument("--last", type=int, default=5, metavar="N", help="without revisions: the last N commits (5)")
    airspeed.add_selection(parser)
    options = parser.parse_args()
    chosen = ["--no-walk", *options.revisions] if options.revisions else [f"--max-count={options.last}", "HEAD"]
    commits = airspeed.git("rev-list", "--first-parent", *chosen, "--").split()
    if not commits:
        parser.error("that selects no commit")
    print(f"Benchmarking {len(commits)} commits. Each new one is built first, which takes a few minutes", flush=True)
    status = airspeed.asv(
        "run",
        f"--machine={airspeed.register_machine()}",
        f"--bench={options.bench}",
        "--skip-existing-successful",
        "--show-stderr",
        " ".join([*commits, "--no-walk"]),
    ).status
    if status in (0, airspeed.SOME_FAILED):
        publish()
    sys.exit(status)


if __name__ == "__main__":
    main()
