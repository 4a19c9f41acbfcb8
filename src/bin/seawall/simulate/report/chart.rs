//! Draws lines over time as SVG.

use anyhow::Result;
use plotters::prelude::*;
use serde::Serialize;

use crate::simulate::scenario::Scenario;

const SIZE: (u32, u32) = (960, 230);

/// Seconds, and the value then if there is one.
pub type Points = Vec<(f64, Option<f64>)>;

pub struct Line {
    pub name: &'static str,
    pub points: Points,
}

#[derive(Clone, Copy)]
pub enum Scale {
    Linear,
    Percent,
}

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    unit: &'static str,
    /// Each line's name and CSS colour.
    legend: Vec<(&'static str, String)>,
    /// It holds numbers only, so the page can include it unescaped.
    svg: String,
}

impl Chart {
    pub fn draw(
        title: &'static str,
        unit: &'static str,
        scale: Scale,
        lines: &[Line],
        scenario: &Scenario,
    ) -> Result<Self> {
        let values = lines.iter().flat_map(|line| &line.points).filter_map(|&(_, value)| value);
        let top = match scale {
            Scale::Linear => values.fold(1.0, f64::max),
            Scale::Percent => 100.0,
        };
        let mut svg = String::new();
        plot(SVGBackend::with_string(&mut svg, SIZE), top * 1.05, lines, scenario)?;
        let css = |RGBColor(red, green, blue)| format!("#{red:02x}{green:02x}{blue:02x}");
        Ok(Self { title, unit, legend: lines.iter().map(|line| (line.name, css(colour(line)))).collect(), svg })
    }
}

fn plot(backend: SVGBackend<'_>, top: f64, lines: &[Line], scenario: &Scenario) -> Result<()> {
    let area = backend.into_drawing_area();
    let end = scenario.duration.0.as_secs_f64();
    let mut chart = ChartBuilder::on(&area)
        .margin(8)
        .margin_right(24)
        .x_label_area_size(24)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..end, 0.0..top)?;
    chart.draw_series(scenario.faults.iter().map(|fault| {
        let corners = [(fault.from.0.as_secs_f64(), 0.0), (fault.end().as_secs_f64().min(end), top)];
        Rectangle::new(corners, RGBColor(253, 243, 219).filled())
    }))?;
    let short = |value: &f64| ((value * 1e3).round() / 1e3).to_string();
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .axis_style(BLACK.mix(0.4))
        .label_style(("sans-serif", 15))
        .y_labels(6)
        .x_label_formatter(&|second| format!("{} s", short(second)))
        .y_label_formatter(&short)
        .draw()?;
    for line in lines {
        for stretch in line.points.split(|(_, value)| value.is_none()) {
            let points = stretch.iter().filter_map(|&(second, value)| Some((second, value?)));
            // A lone point makes no line, so it gets a dot.
            let dot = if stretch.len() == 1 { 2 } else { 0 };
            chart.draw_series(LineSeries::new(points, colour(line).filled().stroke_width(2)).point_size(dot))?;
        }
    }
    Ok(area.present()?)
}

/// Colours that differ for colour-blind readers too.
fn colour(line: &Line) -> RGBColor {
    match line.name {
        "none" => RGBColor(204, 121, 167),
        "naive" => RGBColor(213, 94, 0),
        "seawall" => RGBColor(0, 114, 178),
        "adaptive" => RGBColor(0, 158, 115),
        _ => RGBColor(190, 190, 190),
    }
}
