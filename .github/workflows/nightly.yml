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
        target: [ethos-u55-128, ethos-u85-256]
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
          TARGET: ${{ matrix.target }}
          SHARD: ${{ matrix.index }}/4
        run: .venv/bin/difftest nightly --target "$TARGET" --shard "$SHARD" --seed "$GITHUB_RUN_ID" --fuzz-minutes 30 --suite suites/trained.toml --suite suites/published.toml --out out || test $? -eq 1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.target }}-${{ matrix.index }}
          path: out
          overwrite: true

  merge:
    needs: shard
    # It runs after a failed shard too, and says which is missing. The other target still gets its page.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    outputs:
      page: ${{ steps.page.outcome }}
      artifact: github-pages-${{ github.run_attempt }}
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
      - name: Merge and judge the Ethos-U55
        run: .venv/bin/difftest merge shards/shard-ethos-u55-128-* --history history --out out
      - name: Merge and judge the Ethos-U85
        if: ${{ !cancelled() }}
        run: .venv/bin/difftest merge shards/shard-ethos-u85-256-* --history history --out out/ethos-u85-256
      - name: Write the summary
        id: summary
        if: ${{ !cancelled() && hashFiles('out/summary.md', 'out/*/summary.md') != '' }}
        run: find out -maxdepth 2 -name summary.md -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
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
          # A run's artifacts outlast its attempts, and Pages refuses two of one name.
          name: github-pages-${{ github.run_attempt }}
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
        with:
          artifact_name: ${{ needs.merge.outputs.artifact }}
