//! A comparison as an SVG: a bar for each case, on a logarithmic scale that starts from equal speed.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::compare::{Comparison, Line, geometric_mean};
use super::machine::Machine;

/// About that of a README's column, so that text is shown at its own size.
const WIDTH: u32 = 840;
const MARGIN: u32 = 16;
const HEADER: u32 = 68;
const FOOTER: u32 = 24;
const AXIS: u32 = 24;
const ROW: u32 = 20;
/// More cases than this stand in two columns.
const ONE_COLUMN: usize = 18;
/// A generous width for a label's letters. The viewer chooses the font, so it can't be measured.
const LETTER: u32 = 7;

const PAPER: RGBColor = RGBColor(0xff, 0xff, 0xff);
const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const FAINT_INK: RGBColor = RGBColor(0x59, 0x63, 0x6e);
const GRID: RGBColor = RGBColor(0xe1, 0xe5, 0xea);
const GAIN: RGBColor = RGBColor(0x2f, 0x7e, 0xd8);
const LOSS: RGBColor = RGBColor(0xe0, 0x7b, 0x28);
/// The paper is opaque in both schemes, so the plot also reads on a page of the other one.
const STYLE: &str = r##"<style>text{font-family:system-ui,Helvetica,Arial,sans-serif}
@media(prefers-color-scheme:dark){[fill="#FFFFFF"]{fill:#0d1117}[fill="#1F2328"]{fill:#e6edf3}
[fill="#59636E"]{fill:#9da7b3}[stroke="#59636E"]{stroke:#9da7b3}[stroke="#E1E5EA"]{stroke:#2a313c}}</style>"##;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// `None` if no case has anything to be compared with.
pub fn draw(comparison: &Comparison, machine: &Machine) -> Result<Option<String>> {
    let Comparison { title, baseline, lines, .. } = comparison;
    let (mut bars, mut heading) = (comparison.ranked(Line::speed_up), format!("speed-up over {baseline}"));
    if bars.is_empty() {
        bars = comparison.ranked(|line| line.over_floor().map(f64::recip));
        heading = "speed as a share of its floor's".into();
    }
    if bars.is_empty() {
        return Ok(None);
    }
    let (memory, mean) = (machine.memory(), times(geometric_mean(&bars)));
    let timed = if bars.len() < lines.len() { format!("{} of ", bars.len()) } else { String::new() };
    let caption = format!("In {memory}. Geometric mean of {timed}{} cases: {mean}.", lines.len());
    let has_vectors = bars.iter().any(|(label, _)| label.starts_with("vector-"));
    let key =
        if has_vectors { " vector-1M-b8-s512 is 1 MiB in blocks of 8 bytes at a stride of 512." } else { "" };

    let columns = if bars.len() > ONE_COLUMN { 2 } else { 1 };
    let rows = bars.len().div_ceil(columns);
    let height = HEADER + rows as u32 * ROW + AXIS + FOOTER;
    let mut svg = String::new();
    {
        let paper = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        paper.fill(&PAPER)?;
        let left = MARGIN as i32;
        paper.draw_text(
            &format!("{title} with tempi-rs: {heading}"),
            &font(18, &INK, HPos::Left),
            (left, 24),
        )?;
        paper.draw_text(&caption, &font(13, &FAINT_INK, HPos::Left), (left, 47))?;
        let note = format!("Further right is faster, on a logarithmic scale.{key}");
        paper.draw_text(&note, &font(12, &FAINT_INK, HPos::Left), (left, height as i32 - 14))?;
        let panels = paper.margin(HEADER, FOOTER, MARGIN / 2, MARGIN).split_evenly((1, columns));
        for (panel, shown) in panels.iter().zip(bars.chunks(rows)) {
            draw_panel(panel, shown, &bars, rows)?;
        }
        paper.present()?;
    }
    Ok(Some(svg.replace("</svg>", &format!("{STYLE}\n</svg>"))))
}

/// Every panel has the scale of `all` the bars, which are in falling order.
fn draw_panel(panel: &Area, shown: &[(&str, f64)], all: &[(&str, f64)], rows: usize) -> Result<()> {
    const VALUE_ROOM: u32 = 48;
    let (highest, lowest) = (all[0].1.log2().max(1.0), all[all.len() - 1].1.log2().min(0.0));
    let longest = all.iter().map(|(label, _)| label.len() as u32).max().unwrap_or(0);
    let label_room = (longest * LETTER + MARGIN).min(panel.dim_in_pixel().0 * 2 / 3);
    let mut chart = ChartBuilder::on(panel)
        .margin_left(label_room)
        .margin_right(VALUE_ROOM)
        .margin_bottom(AXIS)
        .build_cartesian_2d(lowest..highest, rows as f64..0.0)?;

    let step = ((highest - lowest) / 5.0).ceil() as i32;
    for power in (lowest.ceil() as i32..=highest as i32).filter(|power| power % step == 0) {
        let (x, colour) = (f64::from(power), if power == 0 { FAINT_INK } else { GRID });
        chart.draw_series([PathElement::new([(x, 0.0), (x, rows as f64)], colour)])?;
        let text = if power < 0 { format!("1/{}×", (-x).exp2()) } else { format!("{}×", x.exp2()) };
        let tick = Text::new(text, (0, 11), font(12, &FAINT_INK, HPos::Center));
        chart.draw_series([EmptyElement::at((x, rows as f64)) + tick])?;
    }
    for (row, &(label, ratio)) in shown.iter().enumerate() {
        let (x, y, colour) = (ratio.log2(), row as f64 + 0.5, if ratio < 1.0 { LOSS } else { GAIN });
        chart.draw_series([Rectangle::new([(0.0, y - 0.33), (x, y + 0.33)], colour.filled())])?;
        chart.draw_series([
            EmptyElement::at((lowest, y)) + Text::new(label.to_owned(), (-8, 0), font(13, &INK, HPos::Right)),
            EmptyElement::at((x.max(0.0), y)) + Text::new(times(ratio), (5, 0), font(13, &INK, HPos::Left)),
        ])?;
    }
    Ok(())
}

fn times(ratio: f64) -> String {
    let decimals = (2.0 - ratio.log10().floor()).clamp(0.0, 2.0) as usize;
    format!("{ratio:.decimals$}×")
}

fn font(pixels: u32, colour: &'static RGBColor, align: HPos) -> TextStyle<'static> {
    // plotters divides a size by this for SVG.
    const LINE_HEIGHT: f64 = 1.24;
    ("sans-serif", f64::from(pixels) * LINE_HEIGHT)
        .into_font()
        .color(colour)
        .pos(Pos::new(align, VPos::Center))
}
