// Explains one node's instances of one day, beside the calendar or the graph.
import { Box, Button, CloseButton, Flex, Heading, Text } from "@chakra-ui/react";
import { type ReactNode, useState } from "react";
import { InstanceActions, NodeActions } from "../actions/buttons";
import {
  airflowAddress,
  lineageAddress,
  type Query,
  renderedSqlAddress,
  type TaskId,
  taskQuery,
  taskTabAddress,
  useAddress,
} from "../addresses";
import { useAnswer } from "../api/request";
import type { CellAnswer, CellInstance, PlacedInstance, Tracked } from "../api/types";
import { businessDate, clockOf, hourOf } from "../words";
import { CauseCard, LinkButton } from "./CauseCard";
import { InstanceNotes } from "./InstanceNotes";
import { Facts, FirstOf, Loaded, Note, Row } from "./layout";
import { LOOKS, STATUSES } from "./status";
import { InstanceBadge, InstanceLink, NodeMarks } from "./tasks";
import { Go, Muted, Name, Time } from "./text";

type PanelProps = { title: string; onClose: () => void; children: ReactNode };

export const Panel = ({ title, onClose, children }: PanelProps) => (
  <aside className="dw-panel" aria-label="Details">
    <Flex align="start" justify="space-between" gap={2}>
      <Heading as="h2" size="sm">
        <Name>{title}</Name>
      </Heading>
      <CloseButton size="2xs" onClick={onClose} />
    </Flex>
    {children}
  </aside>
);

type Props = {
  task: TaskId;
  day: string;
  /** Only the instances of this hour. */
  hour?: number;
  /** The days of the view that it stands beside. */
  shown: Query;
  onClose: () => void;
};

const gravity = (each: CellInstance) =>
  STATUSES.indexOf(each.status ?? "fresh") - (each.needs_person ? STATUSES.length : 0);

/** Asks for a cell, and returns its instances in that hour. */
export function useCell(spot: Pick<Props, "task" | "day" | "hour" | "shown"> | undefined) {
  const query = spot ? { ...taskQuery(spot.task), day: spot.day, ...spot.shown } : null;
  const asked = useAnswer("pages/cell", query);
  const instances = (asked.data?.instances ?? []).filter(
    (each) => spot?.hour === undefined || hourOf(each.scheduled) === spot.hour,
  );
  return { asked, instances };
}

export function CellPanel({ onClose, ...spot }: Props) {
  const { task, day, hour } = spot;
  const { asked, instances } = useCell(spot);
  return (
    <Panel title={asked.data?.node.name ?? `${task.dag_id}.${task.task_id}`} onClose={onClose}>
      <Loaded asked={asked}>
        {(answer) => (
          <Details
            key={`${answer.node.name} ${day} ${hour}`}
            {...answer}
            instances={instances}
            day={day}
          />
        )}
      </Loaded>
    </Panel>
  );
}

function Details({ node, slices, causes, instances, day }: CellAnswer & { day: string }) {
  const [params, change] = useAddress();
  const [first] = instances.toSorted((a, b) => gravity(a) - gravity(b));
  // Stays on the instance that it opened on, while a repair makes that one fresh.
  const [opened] = useState(first?.scheduled);
  const at = (time: unknown) => instances.find((each) => each.scheduled === time);
  const shown = at(params.get("at")) ?? at(opened) ?? first;
  return (
    <>
      <About node={node} day={day} at={shown?.scheduled} />
      {slices.length > 0 && (
        <Text fontSize="xs">
          <Name>{slices.map((each) => `It ${each}.`).join(" ")}</Name>
        </Text>
      )}
      <Flex direction="column" gap={2} borderTopWidth={1} pt={3}>
        {shown && instances.length > 1 && (
          <TimeChoice
            instances={instances}
            chosen={shown}
            onChoose={(time) => change({ at: time }, { replace: true })}
          />
        )}
        {shown ? (
          <Explanation node={node} causes={causes} shown={shown} />
        ) : (
          <Muted>
            {node.is_tracked
              ? "It has no instance that was due at this time."
              : "No node or check needs this task, so it has no status. See its runs in Airflow."}
          </Muted>
        )}
      </Flex>
    </>
  );
}

const About = ({ node, day, at }: { node: Tracked; day: string; at?: string }) => (
  <>
    <Facts
      of={{ Owner: node.owner, Schedule: node.schedule, "Business date": businessDate(day) }}
    />
    <Row>
      {node.path && <LinkButton to={taskTabAddress(node.path)}>Inputs & outputs</LinkButton>}
      <LinkButton
        to={lineageAddress(node, {
          bizdate: businessDate(day),
          chosen: `${node.dag_id}:${node.task_id}`,
          at,
        })}
      >
        Its lineage
      </LinkButton>
      <NodeActions node={node} day={day} />
    </Row>
    {node.errors > 0 && node.path && (
      <Note status="error">
        It cannot run until its files are corrected.{" "}
        <Go to={taskTabAddress(node.path)}>See why.</Go>
      </Note>
    )}
    {node.run_note && <Note status="info">{node.run_note}</Note>}
    {node.is_removed && <NodeMarks node={{ is_removed: true }} />}
  </>
);

type ExplanationProps = Pick<CellAnswer, "node" | "causes"> & { shown: CellInstance };

function Explanation({ node, causes, shown }: ExplanationProps) {
  return (
    <>
      <Row>
        <InstanceBadge instance={shown} />
        <Time at={shown.scheduled} />
      </Row>
      {shown.status && !shown.causes.length && <Text>{LOOKS[shown.status].meaning}</Text>}
      <Row>
        {shown.has_started && shown.path && (
          <>
            <LinkButton to={airflowAddress(shown.path)}>Log</LinkButton>
            {node.kind === "sql" && (
              <LinkButton to={renderedSqlAddress(shown.path)}>SQL</LinkButton>
            )}
          </>
        )}
        {node.may_act && (
          <InstanceActions instance={shown} causes={shown.causes.map((at) => causes[at])} />
        )}
      </Row>
      <InstanceNotes instance={shown} kind={node.kind} />
      <FirstOf label="Causes" items={shown.causes} first={20}>
        {(part) => part.map((at) => causes[at] && <CauseCard key={at} cause={causes[at]} />)}
      </FirstOf>
      {shown.because.length > 0 && <Because inputs={shown.because} />}
    </>
  );
}

type ChoiceProps = {
  instances: CellInstance[];
  chosen: CellInstance;
  onChoose: (at: string) => void;
};

const TimeChoice = ({ instances, chosen, onChoose }: ChoiceProps) => (
  <Flex wrap="wrap" gap={1} maxH="140px" overflowY="auto" flexShrink={0}>
    {instances.map((each) => {
      const { colour, icon: Icon } = LOOKS[each.status ?? "waiting"];
      return (
        <Button
          key={each.scheduled}
          size="2xs"
          px={1}
          gap={0.5}
          colorPalette={colour}
          variant={each === chosen ? "solid" : "subtle"}
          aria-pressed={each === chosen}
          aria-label={`${clockOf(each.scheduled)} ${each.status}`}
          onClick={() => onChoose(each.scheduled)}
        >
          <Icon aria-hidden />
          {clockOf(each.scheduled)}
        </Button>
      );
    })}
  </Flex>
);

export const Because = ({ inputs }: { inputs: PlacedInstance[] }) => (
  <Flex direction="column" gap={1}>
    <Muted>Because of these inputs</Muted>
    <FirstOf label="Because" items={inputs}>
      {(shown) =>
        shown.map((each) => (
          <Box key={`${each.node} ${each.scheduled}`}>
            <InstanceBadge instance={each} /> <InstanceLink instance={each} name={each.node} />{" "}
            <Time at={each.scheduled} />
          </Box>
        ))
      }
    </FirstOf>
  </Flex>
);
