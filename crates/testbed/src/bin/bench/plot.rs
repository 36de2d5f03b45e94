//! Every run as a dot, and each median as a bar, in SVG.

use std::time::Duration;

use crate::times::quantile;

const LEFT: f64 = 190.0;
const WIDTH: f64 = 480.0;
const ROW: f64 = 26.0;

/// Panels, each with a title, a scale of its own, and named rows.
#[derive(Default)]
pub struct Plot(pub Vec<(&'static str, Vec<Row>)>);

pub type Row = (&'static str, Vec<Duration>);

impl Plot {
    pub fn svg(&self) -> String {
        let mut body = String::new();
        let mut y = 0.0;
        for (title, rows) in &self.0 {
            y += ROW * 1.3;
            body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
            let longest = rows.iter().flat_map(|(_, runs)| runs).copied().max().unwrap_or_default();
            let width = |time: Duration| -> f64 { time.div_duration_f64(longest) * WIDTH };
            for (name, runs) in rows {
                y += ROW;
                let median = quantile(runs, 0.5);
                let colour = if name.starts_with("hookherd") { "#7db3e0" } else { "#c4c4c4" };
                body += &format!(
                    "<text x='12' y='{y}'>{name}</text><text x='{:.0}' y='{y}'>{} ms</text>\n",
                    LEFT + WIDTH + 14.0,
                    median.as_millis()
                );
                body += &format!(
                    "<rect x='{LEFT}' y='{:.0}' width='{:.0}' height='18' fill='{colour}'/>\n",
                    y - 14.0,
                    width(median)
                );
                body.extend(runs.iter().map(|run| {
                    format!("<circle cx='{:.0}' cy='{:.0}' r='2' opacity='.6'/>", LEFT + width(*run), y - 5.0)
                }));
            }
        }
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{:.0}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
            y + ROW
        )
    }
}
