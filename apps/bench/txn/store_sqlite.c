/* SPDX-License-Identifier: BSD-3-Clause */

/* The configuration in SQLite, for nodes on one machine. Each definition of tables has a row. */
#include <sqlite3.h>

#include "bench/txn/store.h"

/* The nodes' memory ends with the machine, so nothing has to reach the disk. */
static const char setup[] =
	"PRAGMA synchronous = OFF;"
	"CREATE TABLE IF NOT EXISTS configurations (generation UNIQUE, number, bytes)";
static const char *const steps[] = {
	"INSERT OR IGNORE INTO configurations SELECT ?1, ?2, ?3 WHERE ?2=1",
	"UPDATE configurations SET number=?2, bytes=?3 WHERE generation=?1 AND number=?2-1",
	"SELECT bytes FROM configurations WHERE generation=?1",
};

static int
open_database(const char *path, sqlite3 **database)
{
	int result = sqlite3_open_v2(
		path, database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_URI, NULL);

	if (result == SQLITE_OK)
		result = sqlite3_busy_timeout(*database, TXN_STORE_TIMEOUT_MS);
	return result == SQLITE_OK ? sqlite3_exec(*database, setup, NULL, NULL, NULL) : result;
}

static int
take_step(sqlite3 *database, const char *sql, uint64_t generation, const struct txn_config *asked,
	  struct txn_config *found)
{
	sqlite3_stmt *statement;
	int result = sqlite3_prepare_v2(database, sql, -1, &statement, NULL);

	if (result != SQLITE_OK)
		return result;
	sqlite3_bind_int64(statement, 1, (int64_t)generation);
	if (sqlite3_bind_parameter_count(statement) > 1) {
		sqlite3_bind_int64(statement, 2, (int64_t)asked->number);
		sqlite3_bind_blob(statement, 3, asked, sizeof(*asked), SQLITE_STATIC);
	}
	if (sqlite3_step(statement) == SQLITE_ROW &&
	    sqlite3_column_bytes(statement, 0) == sizeof(*found))
		memcpy(found, sqlite3_column_blob(statement, 0), sizeof(*found));
	return sqlite3_finalize(statement);
}

int
txn_sqlite_swap(const char *path, void **state, uint64_t generation, struct txn_config *config)
{
	struct txn_config found = {0};
	sqlite3 *database = *state;
	int result = database != NULL ? SQLITE_OK : open_database(path, &database);

	for (size_t i = 0; result == SQLITE_OK && i < UROCE_DIM(steps); i++)
		result = take_step(database, steps[i], generation, config, &found);
	*state = result == SQLITE_OK ? database : NULL;
	if (result == SQLITE_OK) {
		*config = found;
		return 0;
	}
	uroce_set_error(EIO, "cannot use the store %s: %s", path, sqlite3_errmsg(database));
	sqlite3_close(database);
	return EIO;
}

void
txn_sqlite_close(void *state)
{
	sqlite3_close(state);
}
