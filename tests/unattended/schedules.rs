use super::*;

on_each_store!(a_slot_starts_one_run_and_a_busy_one_is_skipped, a_pause_an_edit_or_a_switch_adds_no_run);

#[tokio::test]
async fn times_follow_the_calendar_and_the_clock_changes() {
    let service = Service::start(Engine::Sqlite, &[]).await;
    let berlin = |schedule: Value| merged(schedule, json!({"timezone": "Europe/Berlin"}));
    let (daily, cron) = (
        json!({"type": "at", "frequency": "daily", "times": ["02:30"]}),
        |cron: &str| json!({"type": "cron", "cron": cron}),
    );
    let every = |every: u32, unit: &str, first: &str| json!({"type": "every", "every": every, "unit": unit, "starts_at": format!("{first}:00Z")});
    let (spring, autumn) =
        ("2027-03-27T01:30 2027-03-28T01:00 2027-03-29T00:30", "2027-10-30T00:30 2027-10-31T00:30 2027-11-01T01:30");
    let cases = [
        (berlin(daily.clone()), "2027-03-27T00:00", spring),
        (berlin(daily.clone()), "2027-10-30T00:00", autumn),
        (berlin(daily), "2027-10-31T01:10", "2027-11-01T01:30"),
        (berlin(cron("30 2 * * *")), "2027-03-27T00:00", spring),
        (berlin(cron("30 2 * * *")), "2027-10-30T00:00", autumn),
        (berlin(every(1, "day", "2027-03-01T01:30")), "2027-03-27T00:00", spring),
        (berlin(every(1, "day", "2027-03-01T01:30")), "2027-10-30T00:00", autumn),
        (
            berlin(cron("*/30 * * * *")),
            "2027-10-31T00:00",
            "2027-10-31T00:30 2027-10-31T01:00 2027-10-31T01:30 2027-10-31T02:00",
        ),
        (berlin(cron("*/30 * * * *")), "2027-03-28T00:00", "2027-03-28T00:30 2027-03-28T01:00 2027-03-28T01:30"),
        (berlin(every(2, "hour", "2027-10-30T23:00")), "2027-10-31T00:00", "2027-10-31T01:00 2027-10-31T03:00"),
        (
            every(1, "month", "2027-01-31T09:00"),
            "2027-01-01T00:00",
            "2027-01-31T09:00 2027-02-28T09:00 2027-03-31T09:00",
        ),
        (every(1, "year", "2028-02-29T09:00"), "2030-06-01T00:00", "2031-02-28T09:00 2032-02-29T09:00"),
        (every(2, "week", "2027-01-04T09:00"), "2027-01-18T09:00", "2027-02-01T09:00"),
        (
            json!({"type": "every", "every": 15, "unit": "minute"}),
            "2027-01-01T00:07",
            "2027-01-01T00:22 2027-01-01T00:37",
        ),
        (cron("0 0 29 2 *"), "2027-01-01T00:00", "2028-02-29T00:00 2032-02-29T00:00"),
        (cron("0 8 * * 1-5"), "2027-01-07T09:00", "2027-01-08T08:00 2027-01-11T08:00"),
        (cron("0 0 */2 * 1"), "2027-01-01T00:00", "2027-01-11T00:00 2027-01-25T00:00"),
        (cron("0 0 13 * 5"), "2027-01-02T00:00", "2027-01-08T00:00 2027-01-13T00:00"),
        (cron("@weekly"), "2027-01-04T00:00", "2027-01-10T00:00"),
        (
            json!({"type": "at", "frequency": "weekly", "days": ["sun", "mon"], "times": ["18:00", "6:30"]}),
            "2027-01-04T07:00",
            "2027-01-04T18:00 2027-01-10T06:30",
        ),
        (
            json!({"type": "at", "frequency": "monthly", "days": [1, 31], "times": ["00:00"]}),
            "2027-02-02T00:00",
            "2027-02-28T00:00 2027-03-01T00:00",
        ),
    ];
    for (schedule, after, expected) in cases {
        let request =
            json!({"schedule": schedule, "after": format!("{after}:00Z"), "count": expected.split(' ').count()});
        let times = service.api.post("/v1/schedules/preview", request).await.is(200)["times"].take();
        assert_eq!(times, expected.split(' ').map(|time| format!("{time}:00Z")).collect::<Value>(), "{schedule}");
    }

    let weekly = berlin(json!({"type": "at", "frequency": "weekly", "days": ["mon", "fri"], "times": ["06:30"]}));
    let preview =
        async |schedule: Value| service.api.post("/v1/schedules/preview", json!({"schedule": schedule})).await;
    assert_eq!(preview(weekly.clone()).await.is(200)["summary"], "Every Monday and Friday at 06:30, Europe/Berlin");
    let faulty = [
        (cron("0 0 31 4 *"), "cron"),
        (json!({"type": "every", "every": 1, "unit": "day", "starts_at": "9999-12-31T23:59:59-12:00"}), "starts_at"),
        (cron("0 0 0 * * *"), "cron"),
        (every(366, "day", "2027-01-01T00:00"), "every"),
        (merged(weekly.clone(), json!({"timezone": "Berlin"})), "timezone"),
        (merged(weekly.clone(), json!({"days": [1]})), "days"),
        (merged(weekly, json!({"times": ["24:00"]})), "times/0"),
    ];
    for (schedule, field) in faulty {
        assert_eq!(preview(schedule).await.faults(), [format!("/schedule/{field}")]);
    }
}

async fn a_slot_starts_one_run_and_a_busy_one_is_skipped(service: Service) {
    let (mut rig, mock) = shop(service).await;
    let api = rig.api().clone();
    let draft = format!("/v1/pipelines/{}", api.define(json!({"steps": []})).await);
    let pipeline = published(&api, of_steps(json!([call("a")]))).await;
    let yearly = json!({"type": "every", "every": 1, "unit": "year"});
    assert_eq!(
        api.put(&format!("{pipeline}/schedule"), merged(yearly.clone(), json!({"starts_at": "2020-01-01T00:00:00Z"})))
            .await
            .faults(),
        ["/starts_at"]
    );
    mock.hold("/a");
    for path in [&draft, &pipeline] {
        let soon = chrono::Utc::now() + chrono::TimeDelta::seconds(5);
        let state =
            api.put(&format!("{path}/schedule"), merged(yearly.clone(), json!({"starts_at": soon}))).await.is(200);
        assert_eq!(state["next_run_at"].is_null(), *path == draft);
    }
    mock.until_called("/a").await;

    make_due(&rig.service).await;
    let skips = async || api.get(&format!("{pipeline}/schedule/skips")).await.is(200)["items"].take();
    eventually("the slot is skipped", async || skips().await[0].is_object()).await;
    let first = runs(&api, &pipeline).await.remove(0);
    assert_eq!((&skips().await[0]["run_id"], text(&first["trigger"])), (&first["id"], "schedule"));
    mock.release("/a");
    api.finished(text(&first["id"])).await;

    // A day of slots that were missed makes one run.
    api.put(&format!("{pipeline}/schedule"), json!({"type": "every", "every": 30, "unit": "minute"})).await.is(200);
    rig.service.kill();
    make_due(&rig.service).await;
    rig.service.restart().await;
    eventually("it catches up", async || {
        runs(rig.api(), &pipeline).await.get(1).is_some_and(|run| run["status"] == "succeeded")
    })
    .await;
    let state = rig.api().get(&format!("{pipeline}/schedule")).await.is(200);
    assert_eq!(state["next_run_at"], state["next_times"][0]);
    assert_eq!((runs(rig.api(), &pipeline).await.len(), runs(rig.api(), &draft).await.len()), (2, 0));
    assert_eq!(rig.api().get(&format!("{pipeline}/schedule/skips?total=true")).await.is(200)["total"], 1);
}

async fn a_pause_an_edit_or_a_switch_adds_no_run(service: Service) {
    let api = &service.api;
    let (pipeline, other) = (published(api, of_steps(json!([]))).await, published(api, of_steps(json!([]))).await);
    let (path, hourly) = (format!("{pipeline}/schedule"), json!({"type": "every", "every": 1, "unit": "hour"}));
    let first = api.put(&path, hourly.clone()).await.is(200);
    assert_eq!(api.put(&path, hourly.clone()).await.is(200), first);
    assert_eq!(api.names("/v1/pipelines?scheduled=true").await, [pipeline.rsplit('/').next().unwrap()]);

    let off = api.patch(&path, json!({"enabled": false})).await.is(200);
    assert_eq!(
        (&off["next_run_at"], &off["every"], api.names("/v1/pipelines?scheduled=false").await.len()),
        (&Value::Null, &json!(1), 2)
    );
    assert_eq!(api.patch(&path, json!({"enabled": true})).await.is(200), first);

    assert_eq!(api.post(&format!("{pipeline}/pause"), json!({})).await.is(200)["next_run_at"], Value::Null);
    let ten_slots_ago = (chrono::Utc::now() - chrono::TimeDelta::minutes(630)).format("%FT%TZ").to_string();
    service
        .store()
        .await
        .run(&format!(
            "UPDATE pipelines SET schedule = replace(schedule, '{}', '{ten_slots_ago}')",
            text(&first["starts_at"])
        ))
        .await;
    let resumed = api.post(&format!("{pipeline}/publish"), json!({})).await.is(200);
    assert!(text(&resumed["next_run_at"]).parse::<chrono::DateTime<chrono::Utc>>().unwrap() > chrono::Utc::now());

    // A tick that has fired another pipeline has passed this one by.
    api.put(&format!("{other}/schedule"), hourly).await.is(200);
    service
        .store()
        .await
        .run(&format!("UPDATE pipelines SET next_run_at = 1 WHERE name = '{}'", other.rsplit('/').next().unwrap()))
        .await;
    eventually("the other runs", async || !runs(api, &other).await.is_empty()).await;
    assert!(runs(api, &pipeline).await.is_empty());

    let needy = json!({"steps": [], "variables": {"v": {"overridable": true}}});
    assert_eq!(api.put(&format!("{pipeline}/definition"), needy).await.faults(), ["/variables/v"]);
    let file = api.get(&format!("{pipeline}/export")).await.is(200);
    let imported = api.post("/v1/pipelines/import?name=copy", file).await.is(201);
    assert_eq!((&imported["schedule_summary"], &imported["next_run_at"]), (&resumed["schedule_summary"], &Value::Null));
}
