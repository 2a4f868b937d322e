//! Turns a schedule into times.
//!
//! A time on the wall that a clock change skips comes at the change, and one that it repeats comes only the first time.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};

use super::Time;
use super::fault::Fault;
use super::schedule::{Day, DayName, Frequency, Schedule, Timing, Unit};

/// More than any clock change moves the wall.
const WIDEST_CHANGE: TimeDelta = TimeDelta::hours(3);
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A schedule without faults.
pub struct Calendar {
    zone: Tz,
    rule: Rule,
}

enum Rule {
    Never,
    Every(u32, Unit, Time),
    /// With the times in order.
    At(Vec<Day>, Vec<NaiveTime>),
    Cron(Box<Cron>),
}

fn at_rule(frequency: Frequency, days: &[Day], times: &[String]) -> Result<Rule, Fault> {
    let (fits, wanted): (fn(&Day) -> bool, _) = match frequency {
        Frequency::Daily => (|_| false, "`daily` takes no `days`"),
        Frequency::Weekly => (
            |day| matches!(day, Day::Name(name) if *name != DayName::Last),
            "`weekly` needs days from \"mon\" to \"sun\"",
        ),
        Frequency::Monthly => (
            |day| matches!(day, Day::Number(1..=31) | Day::Name(DayName::Last)),
            "`monthly` needs days from 1 to 31, or \"last\"",
        ),
    };
    if !days.iter().all(fits) || (days.is_empty() && frequency != Frequency::Daily) {
        return Err(Fault::new("/days", wanted));
    }
    let time = |(index, text): (usize, &String)| {
        let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|form| NaiveTime::parse_from_str(text.trim(), form).ok());
        time.ok_or_else(|| Fault::new(format!("/times/{index}"), "a time is from 00:00 to 23:59"))
    };
    let mut times = times.iter().enumerate().map(time).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    times.dedup();
    Ok(Rule::At(days.to_vec(), times))
}

fn cron_rule(text: &str, now: Time) -> Result<Rule, Fault> {
    // As in crontab, a day and a weekday must both match where either begins with a star, and otherwise one will do.
    let needs_both = text.split_whitespace().skip(2).step_by(2).any(|field| field.starts_with("*/"));
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    let form = |error| {
        Fault::new("/cron", format!("it must be minute, hour, day, month and weekday, as in `0 6 * * 1-5`: {error}"))
    };
    let cron = parser.dom_and_dow(needs_both).build().parse(text).map_err(form)?;
    match cron.find_next_occurrence(&now.naive_utc(), false) {
        Ok(_) => Ok(Rule::Cron(Box::new(cron))),
        Err(_) => Err(Fault::new("/cron", "no date matches it, so it would never run")),
    }
}

fn falls_on(day: &Day, date: NaiveDate) -> bool {
    let last = u32::from(date.num_days_in_month());
    match *day {
        Day::Number(number) => date.day() == number.min(last),
        Day::Name(DayName::Last) => date.day() == last,
        Day::Name(name) => date.weekday().num_days_from_monday() == name as u32,
    }
}

impl Schedule {
    /// `now` is the first time of an `every` that has none.
    pub fn calendar(&self, now: Time) -> Result<Calendar, Fault> {
        let zone = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(self.timezone.trim()));
        let zone =
            *zone.ok_or_else(|| Fault::new("/timezone", "it must be an IANA name, such as Europe/Berlin or UTC"))?;
        let rule = match &self.timing {
            Timing::Manual => Rule::Never,
            Timing::Every { every, unit, starts_at } => {
                Rule::Every(*every, *unit, starts_at.unwrap_or(now).trunc_subsecs(6))
            }
            Timing::At { frequency, days, times } => at_rule(*frequency, days, times)?,
            Timing::Cron { cron } => cron_rule(cron, now)?,
        };
        Ok(Calendar { zone, rule })
    }

    /// The schedule as it is saved in place of `old`. An edit that leaves the steps alone leaves their times alone.
    pub fn following(mut self, old: &Self, now: Time) -> Result<Self, Fault> {
        self.calendar(now)?;
        if let Timing::Every { every, unit, starts_at } = &mut self.timing {
            let (earlier, is_alike) = match old.timing {
                Timing::Every { every: old_every, unit: old_unit, starts_at } => {
                    (starts_at, (old_every, old_unit) == (*every, *unit))
                }
                _ => (None, false),
            };
            if starts_at.is_some_and(|first| first < now) && *starts_at != earlier {
                return Err(Fault::new("/starts_at", "this time has passed"));
            }
            *starts_at = starts_at.or(earlier.filter(|_| is_alike)).or(Some(now.trunc_subsecs(0)));
        }
        Ok(self)
    }

    pub fn next(&self, after: Time) -> Option<Time> {
        self.calendar(after).ok().filter(|_| self.enabled)?.next(after)
    }

    pub fn summary(&self) -> String {
        let words = self.calendar(super::now()).map_or_else(|fault| fault.detail, |calendar| calendar.summary());
        if self.enabled || self.timing == Timing::Manual { words } else { format!("{words} (off)") }
    }
}

impl Calendar {
    fn wall(&self, time: Time) -> NaiveDateTime {
        time.with_timezone(&self.zone).naive_local()
    }

    /// The first and the last instant at which the wall shows this, or has just jumped over it.
    fn instants(&self, wall: NaiveDateTime) -> Option<(Time, Time)> {
        let later = (1..=25 * 60).filter_map(|minutes| wall.checked_add_signed(TimeDelta::minutes(minutes)));
        [wall].into_iter().chain(later).find_map(|wall| {
            let found = self.zone.from_local_datetime(&wall);
            Some((found.earliest()?.to_utc(), found.latest()?.to_utc()))
        })
    }

    /// `walls` rise. With `both`, a time that comes twice counts twice.
    fn first_after(&self, after: Time, walls: impl Iterator<Item = NaiveDateTime>, both: bool) -> Option<Time> {
        let mut best: Option<Time> = None;
        for (first, last) in walls.map_while(|wall| self.instants(wall)) {
            best =
                [first, last][..1 + usize::from(both)].iter().copied().filter(|time| *time > after).chain(best).min();
            if first > after {
                break;
            }
        }
        best
    }

    pub fn next(&self, after: Time) -> Option<Time> {
        // If the clock is about to go back, an earlier time on the wall is still to come.
        let from = self.wall(after).min(self.wall(after.checked_add_signed(WIDEST_CHANGE)?) - WIDEST_CHANGE);
        let next = match &self.rule {
            Rule::Never => None,
            Rule::Every(.., first) if *first > after => Some(*first),
            Rule::Every(every, unit @ (Unit::Minute | Unit::Hour), first) => {
                let step = i64::from(*every) * if *unit == Unit::Hour { 3600 } else { 60 };
                first.checked_add_signed(TimeDelta::seconds(((after - *first).num_seconds() / step + 1) * step))
            }
            Rule::Every(every, unit, first) => {
                let (start, days) = (self.wall(*first), (from - self.wall(*first)).num_days().max(0));
                let (count, longest) = match unit {
                    Unit::Year => (every * 12, 31),
                    Unit::Month => (*every, 31),
                    Unit::Week => (every * 7, 1),
                    _ => (*every, 1),
                };
                // Each is counted from the first, so that a short month moves no later one.
                let nth = |n: u32| match longest {
                    1 => start.checked_add_days(Days::new(u64::from(n) * u64::from(count))),
                    _ => start.checked_add_months(Months::new(n.checked_mul(count)?)),
                };
                self.first_after(after, (u32::try_from(days).ok()? / (count * longest)..).map_while(nth), false)
            }
            Rule::At(days, times) => {
                let dates = from
                    .date()
                    .iter_days()
                    .filter(|date| days.is_empty() || days.iter().any(|day| falls_on(day, *date)));
                self.first_after(
                    after,
                    dates.flat_map(|date| times.iter().map(move |time| date.and_time(*time))),
                    false,
                )
            }
            Rule::Cron(cron) => {
                // One that runs in every hour keeps its pace through an hour that comes twice.
                let is_hourly = matches!(cron.as_str().split_whitespace().nth(1), Some("*" | "*/1" | "0-23"));
                self.first_after(after, cron.iter_after(from.trunc_subsecs(0)), is_hourly)
            }
        };
        next.filter(|time| time.year() <= 9999)
    }

    pub fn times(&self, after: Time, count: usize) -> Vec<Time> {
        std::iter::successors(self.next(after), |last| self.next(*last)).take(count).collect()
    }

    pub fn summary(&self) -> String {
        let list = |words: Vec<String>| match words.split_last() {
            Some((last, before)) if !before.is_empty() => format!("{} and {last}", before.join(", ")),
            _ => words.concat(),
        };
        let day = |day: &Day| match *day {
            Day::Number(number) => format!("day {number}"),
            Day::Name(name) => WEEKDAYS.get(name as usize).map_or("the last day", |name| name).to_owned(),
        };
        let words = match &self.rule {
            Rule::Never => return "Only by hand".into(),
            Rule::Every(every, unit, first) => {
                let step = if *every == 1 { unit.to_string() } else { format!("{every} {unit}s") };
                format!("Every {step} from {}", self.wall(*first).format("%Y-%m-%d %H:%M"))
            }
            Rule::At(days, times) => {
                let times = list(
                    times
                        .iter()
                        .map(|time| time.to_string().strip_suffix(":00").map_or(time.to_string(), str::to_owned))
                        .collect(),
                );
                match days.first() {
                    None => format!("Every day at {times}"),
                    Some(Day::Name(name)) if *name != DayName::Last => {
                        format!("Every {} at {times}", list(days.iter().map(day).collect()))
                    }
                    Some(_) => format!("Every month on {} at {times}", list(days.iter().map(day).collect())),
                }
            }
            Rule::Cron(cron) => cron.describe().trim_end_matches('.').replace("At every", "Every"),
        };
        format!("{words}, {}", self.zone.name())
    }
}
