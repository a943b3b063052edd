/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The configuration in etcd, through its JSON gateway. Each definition of tables has a key. etcd
 * counts a key's versions from 1, so the version is the configuration's number.
 */
#include <curl/curl.h>
#include <inttypes.h>
#include <jansson.h>
#include <resolv.h>
#include <stdio.h>

#include "bench/txn/store.h"

#define BASE64_SIZE(len) ((len) / 3 * 4 + 5)

static char *
request_for(uint64_t generation, const struct txn_config *config)
{
	char name[32], key[BASE64_SIZE(sizeof(name))], value[BASE64_SIZE(sizeof(*config))], *text;
	int len = snprintf(name, sizeof(name), "uroce/txn/%016" PRIx64, generation);
	json_t *request;

	b64_ntop((const uint8_t *)name, len, key, sizeof(key));
	b64_ntop((const uint8_t *)config, sizeof(*config), value, sizeof(value));
	request = json_pack("{s[{ss ss sI}] s[{s{ss ss}} {s{ss}}] s[{s{ss}}]}", "compare", "key",
			    key, "target", "VERSION", "version", (json_int_t)config->number - 1,
			    "success", "request_put", "key", key, "value", value, "request_range",
			    "key", key, "failure", "request_range", "key", key);
	text = json_dumps(request, 0);
	json_decref(request);
	return text;
}

/* The last response is to the range, and has no `kvs` if the key is absent. */
static bool
take_reply(const char *text, size_t len, struct txn_config *config)
{
	json_t *reply = json_loadb(text, len, 0, NULL),
	       *responses = json_object_get(reply, "responses");
	json_t *range = json_object_get(json_array_get(responses, json_array_size(responses) - 1),
					"response_range");
	const char *value = json_string_value(
		json_object_get(json_array_get(json_object_get(range, "kvs"), 0), "value"));
	uint8_t bytes[sizeof(*config) + 1] = {0};
	bool is_valid = range != NULL &&
			(value == NULL || b64_pton(value, bytes, sizeof(bytes)) == sizeof(*config));

	if (is_valid)
		memcpy(config, bytes, sizeof(*config));
	json_decref(reply);
	return is_valid;
}

static int
post(CURL *curl, const char *base, int base_len, const char *request, struct txn_config *config)
{
	char url[256], reply[4 * sizeof(*config)] = "";
	FILE *body = fmemopen(reply, sizeof(reply), "w");
	CURLcode code;

	if (body == NULL)
		return uroce_fail(ENOMEM, "no memory to call etcd");
	snprintf(url, sizeof(url), "%.*s/v3/kv/txn", base_len - (base[base_len - 1] == '/'), base);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)TXN_STORE_TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
	code = curl_easy_perform(curl);
	fclose(body);
	if (code != CURLE_OK)
		return uroce_fail(EIO, "cannot reach etcd at %.*s: %s", base_len, base,
				  curl_easy_strerror(code));
	if (!take_reply(reply, strnlen(reply, sizeof(reply)), config))
		return uroce_fail(EIO, "%.*s does not answer as etcd should: %.*s", base_len, base,
				  (int)UROCE_MIN(strcspn(reply, "\r\n"), 100), reply);
	return 0;
}

int
txn_etcd_swap(const char *urls, void **state, uint64_t generation, struct txn_config *config)
{
	char *request = request_for(generation, config);
	int error = uroce_fail(ENOMEM, "no memory to call etcd");

	if (*state == NULL)
		*state = curl_easy_init();
	for (urls += strspn(urls, ",");
	     error != 0 && request != NULL && *state != NULL && *urls != '\0';
	     urls += strspn(urls, ",")) {
		error = post(*state, urls, (int)strcspn(urls, ","), request, config);
		urls += strcspn(urls, ",");
	}
	free(request);
	return error;
}

void
txn_etcd_close(void *state)
{
	curl_easy_cleanup(state);
}
