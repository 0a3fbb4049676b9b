"""The templates for `ops.Attention`. They read keys and values where they lie, and store no scores.

| Template | A query's scores lie | For |
|---|---|---|
| `streamed` | In one work-item's registers | Devices with no local memory |
| `tiled` | With a few work-items, which meet in local memory | float32 |
| `warps` | With four lanes of a warp | float16, on tensor cores |
| `split` | With a whole group, or several | Few queries |
"""
