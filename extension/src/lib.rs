//! The `pg_psi` extension: an index access method whose data answers private queries.
//!
//! ```text
//! write -> log (trigger) -> psi.log --merge--> psi.blocks <- build
//!                               \                 /
//!                        storage, at one snapshot -> serve (partners), query (the owner)
//! ```
//!
//! Each folder imports only from those before it: `pg` wraps PostgreSQL's C interface, `index` is
//! an index and its storage, `serve` is grants and queries, `maintain` keeps an index in step with
//! its table, and `fdw` is the partner's side. `docs/architecture.md` gives the reasons.

mod fdw;
mod host;
mod index;
mod maintain;
mod pg;
mod schema;
mod serve;

use maintain::{background, ddl, inspect, log, merge, method, partitions, rebuild};
use pg::hooks::{Module, ObjectChange, Stage};
use serve::{audit, confinement, deadline, granting, restore};

struct PgPsi;

impl Module for PgPsi {
    fn load() {
        pg::settings::define_all();
        fdw::callbacks::install();
        pg::metarow::forbid_scans();
        ddl::library_loaded();
    }

    fn object_changed(change: ObjectChange) {
        ddl::object_changed(change);
    }

    fn transaction_ending(stage: Stage) -> pgpsi_core::Result<()> {
        confinement::transaction_ending(stage)?;
        deadline::transaction_ending(stage)?;
        // DDL may log a partition's rows, which count towards a merge.
        ddl::transaction_ending(stage)?;
        merge::transaction_ending(stage)?;
        // After those, since it takes a lock that other partners wait for.
        serve::transaction_ending(stage)?;
        if matches!(stage, Stage::Committed | Stage::Abandoned) {
            pg::memory::release();
        }
        Ok(())
    }
}

pg::hooks::export_module!(PgPsi);
pg::worker::export_worker!(background::main);
pg::call::sql_functions! {
    value "psi_handler" => method::handler;
    value "psi_log_change" => log::log_change;
    value "psi_log_truncate" => partitions::log_truncate;
    value "psi_load_library" => pg::metarow::load_library;
    value "psi_before_ddl" => ddl::before;
    value "psi_after_ddl" => ddl::after;
    value "psi_role_ref_in" => restore::read_role;
    value "psi_table_ref_in" => restore::read_table;
    value "psi_screen_grant" => restore::screen_grant;
    value "psi_screen_record" => restore::screen_record;
    value "psi_screen_former_name" => restore::screen_former_name;
    value "psi_screen_storage" => restore::screen_storage;
    value "psi_grant" => granting::grant;
    value "psi_alter_grant" => granting::alter_grant;
    value "psi_revoke" => granting::revoke;
    value "psi_create_partner" => confinement::commands::create_partner;
    value "psi_confine" => confinement::commands::confine;
    value "psi_unconfine" => confinement::commands::unconfine;
    value "psi_prune_audit" => audit::prune;
    value "psi_merge" => merge::merge_now;
    value "psi_record_basis" => rebuild::record_basis;
    value "psi_rebuild" => rebuild::rebuild;
    rows "psi_verify" => inspect::verify;
    value "psi_normalize" => inspect::normalize;
    rows "psi_index_options" => inspect::options;
    rows "psi_index_key_options" => inspect::key_options;
    value "psi_index_keys" => inspect::keys;
    value "psi_index_skipped" => inspect::skipped;
    value "psi_index_oversized_keys" => inspect::oversized_keys;
    value "psi_index_pending" => inspect::pending;
    value "psi_index_bytes" => inspect::bytes;
    rows "psi_intersect" => fdw::functions::intersect;
    rows "psi_join" => fdw::functions::join;
    value "psi_count" => fdw::functions::count;
    value "psi_sum" => fdw::functions::sum;
    rows "psi_sample" => fdw::functions::sample;
    value "psi_fdw_handler" => pg::planner::callbacks::handler;
    value "psi_fdw_validator" => fdw::options::validate;
    value "psi_describe" => serve::describe;
    value "psi_open" => serve::open;
    value "psi_nonce" => serve::nonce;
    value "psi_ticket" => serve::ticket;
    value "psi_redeem" => serve::redeem;
    value "psi_exchange" => serve::exchange;
}
