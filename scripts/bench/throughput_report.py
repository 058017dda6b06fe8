"""The throughput suite's table."""

import platform

from rich import box
from rich.console import Console
from rich.table import Table

_EMULATED = platform.machine() != "x86_64"  # as scripts/json-redis decides
_HEADINGS = (
    "DataYoga, records/s",
    "Classic",
    "Ratio",
    "Share of ready-packed",
    "CPU µs a record",
    "To plain",
    "Flink",
    "Ratio",
    "CPU µs a record",
)


def show(medians, options):
    """`medians` holds, for each scenario, a result by contender."""
    classic = {scenario.name: results.get("classic") for scenario, results in medians.items()}
    table = Table("Scenario", box=box.MARKDOWN)
    for heading in _HEADINGS:
        table.add_column(heading, justify="right")
    for scenario, results in medians.items():
        table.add_row(scenario.title, *_cells(scenario, results, classic.get("plain")))
    console = Console(highlight=False, width=200)
    console.print(
        f"{options.events:,} events, median of {options.repeats}. All left the expected target.", table
    )
    if _EMULATED and any(scenario.needs_json for scenario in medians):
        console.print("* The JSON server runs under emulation, which sets this rate.")
    titles = {scenario.name: scenario.title for scenario in medians}
    for scenario in medians:
        if (ours := classic[scenario.name]) and (other := classic.get(scenario.baseline)):
            share = ours.records_a_second / other.records_a_second
            console.print(f"{scenario.title}: {share:.0%} of the rate of {titles[scenario.baseline]}")


def _cells(scenario, results, plain):
    mark = "*" if scenario.needs_json and _EMULATED else ""
    rates = {name: result.records_a_second for name, result in results.items()}
    cpu = {name: result.cpu_microseconds for name, result in results.items()}
    cpu |= {"plain": plain.cpu_microseconds} if plain else {}

    def figure(figures, form, name, over=None):
        if name not in figures or (over and over not in figures):
            return ""
        return form.format(figures[name] / figures.get(over, 1))

    return (
        figure(rates, "{:,.0f}", "datayoga"),
        figure(rates, "{:,.0f}" + mark, "classic"),
        figure(rates, "{:.1f}x", "classic", "datayoga"),
        figure(rates, "{:.0%}" + mark, "classic", "packed"),
        figure(cpu, "{:.1f}", "classic"),
        figure(cpu, "{:.1f}x", "classic", "plain"),
        figure(rates, "{:,.0f}" + mark, "flink"),
        figure(rates, "{:.1f}x", "flink", "datayoga"),
        figure(cpu, "{:.1f}", "flink"),
    )
