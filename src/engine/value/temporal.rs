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

pub fn is_infinite(text: &str) -> bool {
    matches!(text, "infinity" | "-infinity")
}

/// Reads ISO 8601 with `T` or a space. `None` also for a fraction finer than a microsecond.
pub fn parse_moment(text: &str) -> Option<Moment> {
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |rest| (rest, true));
    let mut scan = Scanner(text.as_bytes());
    let year = scan.number(4, 7).filter(|&year| year > 0)?;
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
    write_date(out, if year > 0 { year } else { 1 - year }, month, day);
    if with_time {
        out.push(' ');
        write_time(out, moment.micros);
    }
    if moment.zoned {
        out.push_str("+00:00");
    }
    if year <= 0 {
        out.push_str(" BC");
    }
}

pub fn write_date(out: &mut String, year: i64, month: i64, day: i64) {
    push_wide(out, year / 100);
    push_two_digits(out, year % 100);
    push_field(out, '-', month);
    push_field(out, '-', day);
}

/// Hours may run past a day.
pub fn write_time(out: &mut String, micros: i64) {
    let seconds = micros / MICROS_PER_SECOND;
    push_wide(out, seconds / 3600);
    push_field(out, ':', seconds / 60 % 60);
    push_field(out, ':', seconds % 60);
    let fraction = micros % MICROS_PER_SECOND;
    if fraction != 0 {
        out.push('.');
        out.push_str(itoa::Buffer::new().format(MICROS_PER_SECOND + fraction)[1..].trim_end_matches('0'));
    }
}

fn push_field(out: &mut String, separator: char, value: i64) {
    out.push(separator);
    push_two_digits(out, value);
}

/// Two digits or more.
fn push_wide(out: &mut String, value: i64) {
    if value >= 100 {
        out.push_str(itoa::Buffer::new().format(value / 100));
    }
    push_two_digits(out, value);
}

#[inline]
fn push_two_digits(out: &mut String, value: i64) {
    let value = (value % 100) as u8;
    out.push(char::from((b'0' + value / 10) & 0x7f));
    out.push(char::from((b'0' + value % 10) & 0x7f));
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        (digits.len() >= least).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    fn field(&mut self, separator: u8) -> Option<i64> {
        self.eat(separator).then(|| self.number(2, 2))?
    }

    fn clock(&mut self) -> Option<i64> {
        let (hours, minutes) = (self.number(2, 2)?, self.field(b':')?);
        let (mut seconds, mut fraction) = (0, 0);
        if self.eat(b':') {
            seconds = self.number(2, 2)?;
            if self.eat(b'.') {
                let before = self.0.len();
                fraction = self.number(1, 6)? * 10_i64.pow((6 - (before - self.0.len())) as u32);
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
        let mut seconds = self.number(2, 2).filter(|&hours| hours < 24)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b':');
                seconds += self.number(2, 2).filter(|&part| part < 60)? * unit;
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
        }
    }
}
