"""The meter's rows as text."""

from collections import Counter

from benchmarks.meter.model import Row, totals


def print_rows(rows: list[Row]) -> None:
    limits = "".join(f"{name:>8}" for name in rows[0]["limits_us"])
    print(f"{'COUNTED':>52}{'MODELLED, us':>36}")
    print(f"  # blocks warps regs smem KB waves  k instr  L2 MB | trips{limits}   total  layers")
    for index, row in enumerate(rows):
        print(
            f"{index:3} {row['blocks']:6} {row['warps']:5} {row['registers']:4} {row['shared_bytes'] / 1024:7.0f}"
            f" {row['waves']:5.1f} {row['instructions'] / 1e3:8.0f} {row['l2_bytes'] / 1e6:6.2f} |"
            f" {row['round_trips']:5.1f}{''.join(f'{us:8.1f}' for us in row['limits_us'].values())}"
            f" {row['estimate_us']:7.1f}  {row['name']}"
        )
    print("trips: global-load latencies that a warp sits out. Each limit is the time if it alone counted.")


def print_totals(rows: list[Row]) -> None:
    def listed(key: str, unit: float) -> str:
        merged = sum((Counter(row[key]) for row in rows), Counter())
        return ", ".join(f"{name} {value / unit:.0f}" for name, value in merged.most_common(14))

    total = totals(rows)
    print(f"\nCOUNTED: {total['launches']} launches, {total['spilled_bytes']} bytes of registers spilled")
    print(f"  warp instructions {total['instructions'] / 1e6:.2f} M; in thousands: {listed('ops', 1e3)}")
    print(
        f"  tensor multiply-adds {total['multiply_adds'] / 1e9:.2f} G; bank conflicts {total['conflicts'] / 1e3:.0f} k"
    )
    print(f"  asked of L2 {total['l2_bytes'] / 1e6:.1f} MB")
    print(f"MODELLED: DRAM {total['dram_bytes'] / 1e6:.1f} MB")
    print(f"  us if only this counted: {listed('limits_us', 1)}")
    print(f"  one stream {total['estimate_us']:.0f} us; its longest chain {total['longest_chain_us']:.0f} us")
