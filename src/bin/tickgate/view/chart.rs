//! Line charts, drawn as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::{Axis, text};

const SIZE_PX: (u32, u32) = (520, 240);
/// `plotters` takes ticks of one's own only on an axis of whole numbers, so the width has this many steps.
const X_STEPS: i32 = 1 << 24;
const GREY: RGBColor = RGBColor(200, 205, 212);
const DARK: RGBColor = RGBColor(31, 35, 40);
/// The first six are from Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 10] = [
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(106, 61, 154),
    RGBColor(140, 86, 75),
    RGBColor(128, 128, 0),
    RGBColor(178, 24, 43),
];

#[derive(Clone)]
pub(crate) struct Chart {
    pub(crate) title: String,
    pub(crate) x: Axis,
    pub(crate) y_name: String,
    /// Whether each step up the y axis is ten times the last, from 1.
    pub(crate) logarithmic: bool,
    pub(crate) series: Vec<Series>,
}

#[derive(Clone)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) ink: Ink,
    pub(crate) points: Vec<(f64, f64)>,
}

/// How a series is drawn. Lines with the same number have the same colour.
#[derive(Clone, Copy)]
pub(crate) enum Ink {
    Backdrop,
    /// A bound to compare with.
    Level,
    Solid(usize),
    Dashed(usize),
}

impl Ink {
    fn colour(self) -> RGBColor {
        match self {
            Self::Backdrop => GREY,
            Self::Level => DARK,
            Self::Solid(number) | Self::Dashed(number) => COLOURS[number % COLOURS.len()],
        }
    }

    /// The style of a sample in the legend.
    pub(super) fn css(self) -> String {
        let RGBColor(red, green, blue) = self.colour();
        let line = match self {
            Self::Backdrop => "10px solid",
            Self::Level => "1px dashed",
            Self::Solid(_) => "3px solid",
            Self::Dashed(_) => "3px dashed",
        };
        format!("border-top: {line} rgb({red} {green} {blue})")
    }
}

impl Series {
    /// One value at each label of an [`Axis`].
    pub(crate) fn at_labels(name: String, ink: Ink, values: impl Iterator<Item = f64>) -> Self {
        Self { name, ink, points: (0..).map(f64::from).zip(values).collect() }
    }

    /// A horizontal line as long as `beside`.
    pub(crate) fn level(name: String, height: f64, beside: &Self) -> Self {
        let end = beside.points.last().map_or(1.0, |point| point.0);
        Self { name, ink: Ink::Level, points: vec![(0.0, height), (end, height)] }
    }
}

impl Chart {
    /// The largest of one coordinate, or 1 where that would leave the axis no length.
    fn extent(&self, coordinate: fn(&(f64, f64)) -> f64) -> f64 {
        let points = self.series.iter().flat_map(|series| &series.points);
        points.map(coordinate).reduce(f64::max).filter(|&most| most > 0.0).unwrap_or(1.0)
    }

    pub(super) fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, SIZE_PX).into_drawing_area())?;
        Ok(svg)
    }

    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, plotters::coord::Shift>) -> Result<()> {
        let width = self.extent(|point| point.0);
        let along = |x: f64| (x / width * f64::from(X_STEPS)) as i32;
        let up = |y: f64| if self.logarithmic { y.max(1.0).log10() } else { y };
        let value_at = |y: f64| if self.logarithmic { 10f64.powf(y) } else { y };
        let place = |&(x, y): &(f64, f64)| (along(x), up(y));
        let (ticks, height) = (self.x.ticks(width), up(self.extent(|point| point.1)));
        let x_axis = (0..X_STEPS).with_key_points(ticks.iter().map(|it| along(it.0)).collect());
        let height = if self.logarithmic { height.floor() + 1.0 } else { height * 1.05 };
        // Asking for no more ticks than there are whole numbers puts them on whole numbers.
        let y_ticks = if self.logarithmic { height as usize + 1 } else { 6 };
        let mut plot = ChartBuilder::on(area)
            .margin(8)
            .margin_right(36)
            .x_label_area_size(38)
            .y_label_area_size(58)
            .build_cartesian_2d(x_axis, 0.0..height)?;
        plot.configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GREY.mix(0.35))
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|&x| {
                ticks.iter().filter(|it| along(it.0) == x).map(|it| &*it.1).collect()
            })
            .y_labels(y_ticks)
            .x_desc(&self.x.name)
            .y_desc(&self.y_name)
            .y_label_formatter(&|&y| text::rounded(value_at(y)))
            .draw()?;

        for Series { ink, points, .. } in &self.series {
            let (line, colour) = (points.iter().map(place), ink.colour());
            let stroke = colour.stroke_width(2);
            match ink {
                Ink::Backdrop => plot.draw_series(AreaSeries::new(line, 0.0, colour)),
                Ink::Level => plot.draw_series(DashedLineSeries::new(line, 4, 3, colour.into())),
                Ink::Solid(_) => plot.draw_series(LineSeries::new(line, stroke)),
                Ink::Dashed(_) => plot.draw_series(DashedLineSeries::new(line, 6, 5, stroke)),
            }?;
            if self.x.is_discrete {
                let dots = points.iter().map(|at| Circle::new(place(at), 3, colour.filled()));
                plot.draw_series(dots)?;
            }
        }
        Ok(area.present()?)
    }
}
