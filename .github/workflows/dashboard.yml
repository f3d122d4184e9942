# Benchmarks main, keeps the results on the branch asv-results, and publishes the site.
# The repository's Pages source must be set to "GitHub Actions".
name: Dashboard

on:
  push:
    branches: [main]
  workflow_dispatch:

# One at a time, since each run adds to the same branch.
concurrency:
  group: dashboard

jobs:
  benchmark:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Check out the earlier results
        run: |
          if git show-ref --quiet origin/asv-results; then
            git worktree add .asv/results asv-results
          else
            git worktree add --orphan -b asv-results .asv/results
          fi
      - run: make dashboard ARGS="--last 1 --full"
      - name: Keep the results
        working-directory: .asv/results
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add --all
          git commit --allow-empty --message "Benchmark $GITHUB_SHA"
          git push origin asv-results
      - uses: actions/upload-pages-artifact@v4
        with:
          path: .asv/html

  publish:
    needs: benchmark
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
