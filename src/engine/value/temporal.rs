//! Dates and times as text. Databases go beyond the years that calendar libraries cover, so this has its own sums.
//!
//! The canonical forms are `2026-01-31`, `23:59:59.5`, `2026-01-31 23:59:59.5` and the same with `+00:00`,
//! each with ` BC` at the end where it applies, and `infinity` and `-infinity`.

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    /// Days since 1970-01-01.
    pub days: i64,
    /// Microseconds since midnight.
    pub micros: i64,
    /// Whether the text had a zone. The fields above are then in UTC.
    pub zoned: bool,
}

impl Moment {
    pub fn at(micros_since_1970: i64, zoned: bool) -> Self {
        let (days, micros) =
            (micros_since_1970.div_euclid(MICROS_PER_DAY), micros_since_1970.rem_euclid(MICROS_PER_DAY));
        Self { days, micros, zoned }
    }

    /// In microseconds, which reach to the year 294,000.
    pub fn since_1970(self) -> i64 {
        self.days.saturating_mul(MICROS_PER_DAY).saturating_add(self.micros)
    }
}

pub fn is_infinite(text: &str) -> bool {
    matches!(text, "infinity" | "-infinity")
}

/// Reads ISO 8601 with `T` or a space. `None` also for a fraction finer than a microsecond.
#[inline]
pub fn parse_moment(text: &str) -> Option<Moment> {
    parse_usual_moment(text.as_bytes()).or_else(|| parse_any_moment(text))
}

/// The canonical forms without a zone, whose digits are at fixed places.
#[inline(always)]
fn parse_usual_moment(bytes: &[u8]) -> Option<Moment> {
    let two = |tens: u8, ones: u8| {
        let (tens, ones) = (u32::from(tens.wrapping_sub(b'0')), u32::from(ones.wrapping_sub(b'0')));
        (tens < 10 && ones < 10).then_some(tens * 10 + ones)
    };
    let (&[a, b, c, d, b'-', e, f, b'-', g, h], rest) = bytes.split_first_chunk()? else { return None };
    let (year, month, day) = (two(a, b)? * 100 + two(c, d)?, two(e, f)?, two(g, h)?);
    let micros = match *rest {
        [] => 0,
        [b' ', a, b, b':', c, d, b':', e, f, ref fraction @ ..] => {
            let (hours, minutes, seconds) = (two(a, b)?, two(c, d)?, two(e, f)?);
            let fraction = match fraction {
                [] => 0,
                [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                    let read = digits.iter().try_fold(0, |sum, &digit| Some(sum * 10 + two(b'0', digit)?))?;
                    read * [100_000, 10_000, 1000, 100, 10, 1][digits.len() - 1]
                }
                _ => return None,
            };
            (hours < 24 && minutes < 60 && seconds < 60)
                .then(|| i64::from(hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND + i64::from(fraction))?
        }
        _ => return None,
    };
    // From the 29th on, the month decides whether there is such a day.
    let is_plain = year > 0 && (1..=12).contains(&month) && (1..=28).contains(&day);
    if !is_plain && (year == 0 || days_since_1970(year.into(), month.into(), day.into()).is_none()) {
        return None;
    }
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1;
    Some(Moment { days: i64::from(days) - DAYS_TO_1970, micros, zoned: false })
}

#[inline(never)]
fn parse_any_moment(text: &str) -> Option<Moment> {
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true));
    let mut scan = Scanner(text.as_bytes());
    let year = scan.year()?;
    let (month, day) = (scan.field(b'-')?, scan.field(b'-')?);
    let days = days_since_1970(if before_christ { 1 - year } else { year }, month, day)?;
    let (mut micros, mut offset) = (0, None);
    if scan.eat(b' ') || scan.eat(b'T') {
        micros = scan.clock().filter(|&micros| micros < MICROS_PER_DAY)?;
        if !scan.0.is_empty() {
            offset = Some(scan.offset()?);
        }
    }
    micros -= offset.unwrap_or(0) * MICROS_PER_SECOND;
    scan.0.is_empty().then(|| Moment {
        days: days + micros.div_euclid(MICROS_PER_DAY),
        micros: micros.rem_euclid(MICROS_PER_DAY),
        zoned: offset.is_some(),
    })
}

/// `None` where there is no such day.
#[inline]
pub fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    ((1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day))
        .then(|| days_from_civil(year, month, day))
}

/// Microseconds since midnight, up to and including `24:00:00`.
pub fn parse_time(text: &str) -> Option<i64> {
    let mut scan = Scanner(text.as_bytes());
    scan.clock().filter(|&micros| scan.0.is_empty() && micros <= MICROS_PER_DAY)
}

pub fn has_fraction_within(micros: i64, digits: u8) -> bool {
    micros % 10_i64.pow(6_u32.saturating_sub(digits.into())) == 0
}

pub fn write_moment(out: &mut String, moment: Moment, with_time: bool) {
    let (year, month, day) = civil_from_days(moment.days);
    let mut text = Spelling::new();
    text.date(if year > 0 { year } else { 1 - year }, month, day);
    if with_time {
        text.push(b" ");
        text.time(moment.micros);
    }
    text.push(if moment.zoned { b"+00:00" } else { b"" });
    text.push(if year <= 0 { b" BC" } else { b"" });
    text.write_to(out);
}

pub fn write_time(out: &mut String, micros: i64) {
    let mut text = Spelling::new();
    text.time(micros);
    text.write_to(out);
}

/// A date or time being written, on the stack. It has room for one of each, at any size.
pub struct Spelling {
    bytes: [u8; 64],
    length: usize,
}

impl Spelling {
    #[inline]
    pub fn new() -> Self {
        Self { bytes: [0; 64], length: 0 }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn write_to(&self, out: &mut String) {
        out.push_str(str::from_utf8(self.as_bytes()).unwrap_or_default());
    }

    #[inline(always)]
    pub fn push(&mut self, text: &[u8]) {
        self.bytes[self.length..self.length + text.len()].copy_from_slice(text);
        self.length += text.len();
    }

    #[inline]
    pub fn date(&mut self, year: i64, month: i64, day: i64) {
        self.leading(year / 10_000);
        let ([a, b], [c, d], [e, f], [g, h]) = (pair(year / 100), pair(year), pair(month), pair(day));
        self.push(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    }

    /// Hours may run past a day.
    #[inline]
    pub fn time(&mut self, micros: i64) {
        let (seconds, fraction) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND);
        self.leading(seconds / 360_000);
        let ([a, b], [c, d], [e, f]) = (pair(seconds / 3600), pair(seconds / 60 % 60), pair(seconds % 60));
        self.push(&[a, b, b':', c, d, b':', e, f]);
        if fraction != 0 {
            let ([a, b], [c, d], [e, f]) = (pair(fraction / 10_000), pair(fraction / 100), pair(fraction));
            self.push(&[b'.', a, b, c, d, e, f]);
            while self.bytes[self.length - 1] == b'0' {
                self.length -= 1;
            }
        }
    }

    /// The digits beyond a field's usual width.
    #[inline]
    fn leading(&mut self, value: i64) {
        if value > 0 {
            self.push(itoa::Buffer::new().format(value).as_bytes());
        }
    }
}

/// The last two digits.
#[inline(always)]
fn pair(value: i64) -> [u8; 2] {
    let value = (value as u32 % 100) as u8;
    [b'0' + value / 10, b'0' + value % 10]
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn digit(&mut self) -> Option<i64> {
        let (digit, rest) = self.0.split_first().filter(|(byte, _)| byte.is_ascii_digit())?;
        self.0 = rest;
        Some((digit - b'0').into())
    }

    #[inline(always)]
    fn pair(&mut self) -> Option<i64> {
        Some(self.digit()? * 10 + self.digit()?)
    }

    #[inline(always)]
    fn field(&mut self, separator: u8) -> Option<i64> {
        self.eat(separator).then(|| self.pair())?
    }

    #[inline(always)]
    fn year(&mut self) -> Option<i64> {
        let mut year = self.pair()? * 100 + self.pair()?;
        while year < 1_000_000
            && let Some(digit) = self.digit()
        {
            year = year * 10 + digit;
        }
        (year > 0).then_some(year)
    }

    #[inline(always)]
    fn clock(&mut self) -> Option<i64> {
        let (hours, minutes) = (self.pair()?, self.field(b':')?);
        let (mut seconds, mut fraction) = (0, 0);
        if self.eat(b':') {
            seconds = self.pair()?;
            if self.eat(b'.') {
                fraction = (0..5).fold(self.digit()?, |sum, _| sum * 10 + self.digit().unwrap_or(0));
                while self.eat(b'0') {}
            }
        }
        (minutes < 60 && seconds < 60).then_some((hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND + fraction)
    }

    /// Seconds east of UTC.
    fn offset(&mut self) -> Option<i64> {
        self.eat(b' ');
        if self.eat(b'Z') {
            return Some(0);
        }
        let sign = if self.eat(b'+') { 1 } else { self.eat(b'-').then_some(-1)? };
        let mut seconds = self.pair().filter(|&hours| hours < 24)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b':');
                seconds += self.pair().filter(|&part| part < 60)? * unit;
            }
        }
        Some(sign * seconds)
    }
}

fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

// Both sums count years from 1 March, which puts the leap day last, in cycles of 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;
const DAYS_TO_1970: i64 = 719_468;

fn days_before_year(year_in_cycle: i64) -> i64 {
    year_in_cycle * 365 + year_in_cycle / 4 - year_in_cycle / 100 + year_in_cycle / 400
}

fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    year.div_euclid(400) * DAYS_PER_CYCLE + days_before_year(year.rem_euclid(400)) + (153 * month + 2) / 5 + day
        - 1
        - DAYS_TO_1970
}

fn civil_from_days(days: i64) -> (i64, i64, i64) {
    let (cycle, day_in_cycle) =
        ((days + DAYS_TO_1970).div_euclid(DAYS_PER_CYCLE), (days + DAYS_TO_1970).rem_euclid(DAYS_PER_CYCLE));
    let guess = day_in_cycle / 365;
    let year_in_cycle = if days_before_year(guess) > day_in_cycle { guess - 1 } else { guess };
    let day_in_year = day_in_cycle - days_before_year(year_in_cycle);
    let month = (5 * day_in_year + 2) / 153;
    let (year, day) = (cycle * 400 + year_in_cycle, day_in_year - (153 * month + 2) / 5 + 1);
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate, TimeDelta};

    use super::*;

    #[test]
    fn calendar_sums_agree_with_chrono() {
        let epoch = NaiveDate::from_ymd_opt(1970, 1, 1).unwrap();
        for days in (-2_500_000..3_000_000).step_by(97).chain(10_000..12_000) {
            let date = epoch + TimeDelta::days(days);
            let civil = (date.year().into(), date.month().into(), date.day().into());
            assert_eq!(civil_from_days(days), civil);
            assert_eq!(days_from_civil(civil.0, civil.1, civil.2), days);
            for text in [format!("{date}"), format!("{date} 23:59:58.25"), format!("{date} 24:00:00")] {
                assert_eq!(parse_moment(&text), parse_any_moment(&text), "{text}");
            }
        }
    }
}
