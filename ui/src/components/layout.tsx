// The frames that every view is built from.
import { Alert, Box, Button, Flex, Heading, Link, Spinner, Table, Text } from "@chakra-ui/react";
import { type ReactNode, useEffect, useState } from "react";
import { serverUrl } from "../addresses";
import type { Asked, RequestError } from "../api/request";
import { useKept } from "../place";
import { number } from "../words";
import { Muted, Prose } from "./text";

type Children = { children?: ReactNode };

export const Row = ({ children }: Children) => (
  <Flex align="center" gap={2} wrap="wrap" minW={0}>
    {children}
  </Flex>
);

export const Section = ({
  title,
  aside,
  action,
  children,
}: Children & { title: ReactNode; aside?: ReactNode; action?: ReactNode }) => (
  <Flex as="section" direction="column" gap={2}>
    <Row>
      <Heading as="h2" size="md">
        {title}
      </Heading>
      {aside && <Muted>{aside}</Muted>}
      {action && <Box ms="auto">{action}</Box>}
    </Row>
    {children}
  </Flex>
);

export const Note = ({
  status,
  children,
}: Children & { status: "error" | "warning" | "info" | "success" }) => (
  <Alert.Root
    status={status}
    size="sm"
    role={status === "error" ? "alert" : "status"}
    flexShrink={0}
  >
    <Alert.Indicator />
    <Box minW={0} fontSize="sm" overflowWrap="anywhere">
      {children}
    </Box>
  </Alert.Root>
);

export const Empty = ({ title, children }: Children & { title: string }) => (
  <Box borderWidth={1} borderStyle="dashed" borderRadius="md" p={6} textAlign="center">
    <Text fontWeight="semibold">{title}</Text>
    <Text color="fg.muted">{children}</Text>
  </Box>
);

/** Labelled values in a line. Those without a value are left out. */
export const Facts = ({ of }: { of: Record<string, ReactNode> }) => (
  <dl className="dw-facts">
    {Object.entries(of).map(([label, value]) =>
      value ? (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ) : null,
    )}
  </dl>
);

export function Problem({ error, children }: Children & { error: RequestError }) {
  const login = serverUrl(`api/v2/auth/login?next=${encodeURIComponent(location.href)}`);
  return (
    <Note status="error">
      {error.isLoginExpired ? (
        <>
          Your login has expired.{" "}
          <Link href={login} color="inherit" variant="underline">
            Log in again.
          </Link>
        </>
      ) : (
        <Prose>{error.message}</Prose>
      )}{" "}
      {children}
    </Note>
  );
}

const QUIET_SECONDS = 2;

/** Says nothing at first, and then how long it has been there. */
export function StillWorking() {
  const [seconds, setSeconds] = useState(0);
  useEffect(() => {
    const start = performance.now();
    const timer = setInterval(
      () => setSeconds(Math.round((performance.now() - start) / 1000)),
      1000,
    );
    return () => clearInterval(timer);
  }, []);
  return seconds >= QUIET_SECONDS && <Muted>Airflow is working on it: {seconds} s</Muted>;
}

type LoadedProps<Answer> = { asked: Asked<Answer>; children: (answer: Answer) => ReactNode };

/**
 * Shows an answer. When a refresh fails, the last answer stays, under a warning. While another
 * day or filter loads, it stays too, and the spinner floats over it.
 */
export function Loaded<Answer>({ asked, children }: LoadedProps<Answer>) {
  const { data, error, isLoading } = asked;
  return (
    <>
      {error && <Problem error={error}>{data && "What you see below is out of date."}</Problem>}
      {!error && (!data || isLoading) && (
        <div className="dw-working" data-floats={Boolean(data)}>
          <Spinner aria-label="Loading" /> <StillWorking />
        </div>
      )}
      {data && children(data)}
    </>
  );
}

type ListProps<Item> = {
  label: string;
  items: Item[];
  /** How many it shows before it is asked for more. */
  first?: number;
};

const ITEMS_PER_CLICK = 200;

/** Draws the first items of a list that may have thousands, and a button for more. */
export function FirstOf<Item>({
  label,
  items,
  first = 50,
  children,
}: ListProps<Item> & { children: (shown: Item[]) => ReactNode }) {
  const [shown, setShown] = useKept(label, first);
  const left = items.length - shown;
  return (
    <>
      {children(items.slice(0, shown))}
      {left > 0 && (
        <Button
          size="xs"
          variant="outline"
          mt={2}
          alignSelf="start"
          onClick={() => setShown(shown + ITEMS_PER_CLICK)}
        >
          Show {left > ITEMS_PER_CLICK && `${ITEMS_PER_CLICK} of `}
          {number(left)} more
        </Button>
      )}
    </>
  );
}

type ListingProps<Item> = ListProps<Item> & { columns: Record<string, (item: Item) => ReactNode> };

/** A table that is never wider than the page: its cells wrap, and on a phone they stack. */
export function Listing<Item>({ columns, ...list }: ListingProps<Item>) {
  if (!list.items.length) return <Muted>None.</Muted>;
  const table = (shown: Item[]) => (
    <Table.Root size="sm" aria-label={list.label} className="dw-listing">
      <Table.Header>
        <Table.Row bg="transparent">
          {Object.keys(columns).map((heading) => (
            <Table.ColumnHeader key={heading}>{heading}</Table.ColumnHeader>
          ))}
        </Table.Row>
      </Table.Header>
      <tbody>
        {shown.map((item, position) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: a row has no state of its own
          <tr key={position}>
            {Object.entries(columns).map(([heading, cell]) => (
              <td key={heading} data-heading={heading}>
                {cell(item)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </Table.Root>
  );
  return (
    <div>
      <FirstOf {...list}>{table}</FirstOf>
    </div>
  );
}

/** Draws its content only while it is open. */
export function Fold({ name, summary, children }: Children & { name: string; summary: ReactNode }) {
  const [isOpen, setOpen] = useKept(name, false);
  return (
    <details
      className="dw-fold"
      open={isOpen}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>{summary}</summary>
      {isOpen && (
        <Flex direction="column" gap={2} mt={2}>
          {children}
        </Flex>
      )}
    </details>
  );
}
