// Requests to /dwdeps/api/. The browser adds Airflow's login cookie.
import { useEffect, useState } from "react";
import useSWR, { type SWRConfiguration } from "swr";
import { type Query, queryText, serverUrl } from "../addresses";
import type { GetAnswers, PostAnswers } from "./types";

export class RequestError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }

  get isLoginExpired() {
    return this.status === 401 || this.message === "Invalid JWT token";
  }
}

const receivedAt = new WeakMap<object, number>();

async function request<Answer>(route: string, options?: RequestInit): Promise<Answer> {
  const response = await fetch(serverUrl(`dwdeps/api/${route}`), options).catch(() => {
    throw new RequestError("Airflow's API server does not answer.", 0);
  });
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) {
    throw new RequestError(problemIn(body?.detail, response.status), response.status);
  }
  receivedAt.set(body, Date.now());
  return body;
}

function problemIn(detail: unknown, status: number): string {
  // A message may begin with a name, such as `ods.orders`, which keeps its case.
  if (typeof detail === "string")
    return detail.replace(/^[a-z](?=[a-z]* )/, (c) => c.toUpperCase());
  if (Array.isArray(detail)) {
    return detail.map(({ loc, msg }) => `Check “${loc.at(-1)}”: ${msg}.`).join(" ");
  }
  return `Airflow's API server answered with status ${status}. Its log has the cause.`;
}

export const post = <Route extends keyof PostAnswers>(route: Route, body: object) =>
  request<PostAnswers[Route]>(route, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export type Asked<Answer> = {
  data: Answer | undefined;
  error: RequestError | undefined;
  /** `data` is the answer to an earlier question, if any. */
  isLoading?: boolean;
};

// Pages that ask at these moments find the new result ready or in the making, and share it.
const whenServerSays = (answer: unknown) =>
  1000 * Math.max(0.5, (answer as { refresh_in?: number } | undefined)?.refresh_in ?? 10);

/** Asks a route, and asks again while the browser's tab is visible. A null query asks nothing. */
export const useAnswer = <Route extends keyof GetAnswers>(
  route: Route,
  query: Query | null = {},
  options: SWRConfiguration<GetAnswers[Route], RequestError> = {},
) =>
  useSWR<GetAnswers[Route], RequestError>(query && route + queryText(query), request, {
    refreshInterval: whenServerSays,
    dedupingInterval: 200,
    // By default each answer is compared in depth with the last, and it may have megabytes.
    compare: Object.is,
    // By default the pauses between retries grow to many minutes.
    onErrorRetry: (_error, _key, _config, retry) => setTimeout(retry, 5000),
    ...options,
  });

/** Returns whether the user may act in a DAG or, for null, in any. */
export function useMayAct() {
  const { data } = useAnswer("pages/rights", {}, { refreshInterval: 0, dedupingInterval: 60_000 });
  const dagIds = data?.may_act_in ?? [];
  return (dagId: string | null) => (dagId ? dagIds.includes(dagId) : dagIds.length > 0);
}

// The server keeps a result for a minute at most, and may need as long again for the next.
const CURRENT_FOR_MS = 180_000;

/** False once a refresh has failed or hangs, and for an old answer that comes from the cache. */
export function useIsCurrent({ data, error }: Asked<object>): boolean {
  const until = ((data && receivedAt.get(data)) ?? 0) + CURRENT_FOR_MS;
  const [expired, setExpired] = useState(0);
  useEffect(() => {
    const timer = setTimeout(() => setExpired(until), Math.max(0, until - Date.now()));
    return () => clearTimeout(timer);
  }, [until]);
  return !error && until !== expired && Date.now() < until;
}
