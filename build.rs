fn main() {
    // `sqlx::migrate!` embeds the folder, and can't itself notice a new file in it.
    println!("cargo:rerun-if-changed=migrations");
}
