// What Rust cannot do for itself: run before the processor is known to suit the build, raise an
// error with any SQLSTATE, and use PostgreSQL's macros.

#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/toast_internals.h"
#include "access/xact.h"
#include "fmgr.h"
#include "storage/proc.h"
#include "utils/guc_tables.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

// Only Rust can export a symbol from the library, so it forwards the real name to this one.
#define Pg_magic_func psi_module_magic
PG_MODULE_MAGIC;

const char *pgpsi_missing_cpu_feature(void);

void psi_require_cpu(void) {
    const char *missing = pgpsi_missing_cpu_feature();

    if (missing != NULL)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("this build of pg_psi cannot run on this processor"),
                errdetail("The processor lacks the %s instructions.", missing),
                errhint("Build pg_psi with \"make PORTABLE=1\"."));
}

void psi_report(int level, const char *state, const char *message, const char *detail,
                const char *hint, const char *constraint) {
    ereport(level, errcode(MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])),
            errmsg_internal("%s", message), detail ? errdetail_internal("%s", detail) : 0,
            hint ? errhint("%s", hint) : 0,
            constraint ? err_generic_string(PG_DIAG_CONSTRAINT_NAME, constraint) : 0,
            errhidestmt(level == LOG_SERVER_ONLY));
}

// An error that interrupts another report is logged without its statement, so this adds it.
void psi_refuse(const char *message, const char *statement) {
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE), errmsg_internal("%s", message),
            statement ? errdetail_log("The statement is: %s", statement) : 0, errhidestmt(true));
}

// Whether a setting that is yet to be defined has a value. One that was removed from the
// configuration keeps its placeholder, which GetConfigOption shows as "" from 17 on.
bool psi_setting_is_given(const char *name) {
#if PG_VERSION_NUM >= 160000
    struct config_generic *setting = find_option(name, false, true, ERROR);

    return setting != NULL && setting->source != PGC_S_DEFAULT;
#else
    return GetConfigOption(name, true, false) != NULL;
#endif
}

// PostgreSQL stops statement_timeout before a statement's last commit. This lets it run on, and
// returns whether it had to.
bool psi_resume_statement_timeout(void) {
    if (StatementTimeout <= 0 || get_timeout_active(STATEMENT_TIMEOUT))
        return false;
    enable_timeout_at(
        STATEMENT_TIMEOUT,
        TimestampTzPlusMilliseconds(GetCurrentStatementStartTimestamp(), StatementTimeout));
    return true;
}

void psi_stop_statement_timeout(void) { disable_timeout(STATEMENT_TIMEOUT, true); }

// Copies the contents of a varlena that is stored out of line and uncompressed to just after the
// header of `result`, which is left alone. Returns false for any other varlena.
bool psi_fetch_external(struct varlena *value, struct varlena *result) {
    struct varatt_external pointer;
    Relation chunks;
    int32 size;

    if (!VARATT_IS_EXTERNAL_ONDISK(value))
        return false;
    VARATT_EXTERNAL_GET_POINTER(pointer, value);
    if (VARATT_EXTERNAL_IS_COMPRESSED(pointer))
        return false;
    size = VARATT_EXTERNAL_GET_EXTSIZE(pointer);
    chunks = table_open(pointer.va_toastrelid, AccessShareLock);
    table_relation_fetch_toast_slice(chunks, pointer.va_valueid, size, 0, size, result);
    table_close(chunks, AccessShareLock);
    return true;
}
