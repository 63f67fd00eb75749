"""How far `tuned` may be from TFLite and still be level. The verdict applies these, and the reports quote them."""

CYCLES_RATIO, CYCLES_SLACK = 1.05, 500
SRAM_RATIO, SRAM_SLACK = 1.10, 1024
NUMERICS_DB = 1.0
