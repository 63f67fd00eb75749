name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Two runs at once would race to push the history.
concurrency:
  group: nightly

jobs:
  shard:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make venv
      # Status 1 is left for the merged run to give. A shard that did not finish is refused there.
      - name: Run one shard
        env:
          SHARD: ${{ matrix.index }}/${{ strategy.job-total }}
        run: .venv/bin/difftest nightly --shard "$SHARD" --seed "$GITHUB_RUN_ID" --fuzz-minutes 30 --suite suites/trained.toml --suite suites/published.toml --out out || test $? -eq 1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.index }}
          path: out
          overwrite: true

  merge:
    needs: shard
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make venv
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Fetch the history
        run: |
          branch=$(git ls-remote --heads origin nightly-history)
          if [ -n "$branch" ]; then
            git fetch --depth 1 origin nightly-history
            git worktree add -b nightly-history history FETCH_HEAD
          else
            git worktree add --orphan -b nightly-history history
          fi
      - name: Merge and judge
        run: .venv/bin/difftest merge shards/* --history history --out out
      - name: Write the summary
        id: summary
        if: ${{ !cancelled() && hashFiles('out/summary.md') != '' }}
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the history
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        working-directory: history
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add .
          git diff --cached --quiet || git commit -m "Add the run of $(date -u +%F)"
          git push origin nightly-history
      - uses: actions/upload-pages-artifact@v3
        id: page
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          path: out

  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.page == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v4
        id: deploy
