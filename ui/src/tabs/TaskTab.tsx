// The tab "Inputs & outputs" of a task.
import { Flex, Text } from "@chakra-ui/react";
import { NodeActions } from "../actions/buttons";
import {
  airflowAddress,
  instanceTabAddress,
  lineageAddress,
  renderedSqlAddress,
  type TaskId,
  tableAddress,
  taskQuery,
  viewAddress,
} from "../addresses";
import { useAnswer } from "../api/request";
import type { Input, Neighbour, NodeAnswer, Output } from "../api/types";
import { LinkButton } from "../components/CauseCard";
import { Facts, FirstOf, Listing, Loaded, Note, Row, Section } from "../components/layout";
import { StateBadge } from "../components/status";
import { NodeMarks, TaskLink } from "../components/tasks";
import { Go, Muted, Name, Prose, Time } from "../components/text";
import { dayOf, number } from "../words";

export function TaskTab({ task }: { task: TaskId }) {
  return (
    <Loaded asked={useAnswer("node", taskQuery(task))}>
      {(node) => (
        <>
          <About node={node} />
          <Neighbours node={node} />
        </>
      )}
    </Loaded>
  );
}

const About = ({ node }: { node: NodeAnswer }) => (
  <>
    {node.is_removed && (
      <Note status="error">
        Its DAG is no longer in any file, or that file cannot be imported. It does not run, and what
        follows is from its last version.
      </Note>
    )}
    {node.findings.map(({ severity, file, line, code, message }) => (
      <Note key={`${file} ${line} ${message}`} status={severity}>
        <b>
          {file}:{line}: {code}:
        </b>{" "}
        <Prose>{message}</Prose>
      </Note>
    ))}
    {node.run_note && <Note status="info">{node.run_note}</Note>}
    <Row>
      <LinkButton to={lineageAddress(node)}>Lineage</LinkButton>
      <LinkButton to={viewAddress("calendar", { q: node.name })}>Calendar</LinkButton>
      {node.last_run && <LinkButton to={airflowAddress(node.last_run.path)}>Last log</LinkButton>}
      {node.last_run && node.kind === "sql" && (
        <LinkButton to={renderedSqlAddress(node.last_run.path)}>Last SQL</LinkButton>
      )}
      <NodeActions node={node} day={dayOf(node.last_run?.scheduled ?? new Date().toISOString())} />
    </Row>
    {node.description && <Text whiteSpace="pre-line">{node.description}</Text>}
    <Facts
      of={{
        Kind: node.kind,
        File: node.file && <Name>{node.file}</Name>,
        Id: node.id,
        Project: node.project,
        Owner: node.owner,
        Schedule: node.schedule && `${node.schedule} (${node.timezone})`,
        "Last run": <Last of={node} />,
      }}
    />
  </>
);

const NO_RUN: Record<string, string> = {
  hidden: "you may not read its DAG",
  unknown: "no such DAG or task",
};

function Last({ of: { last_run, kind, task_id } }: { of: NodeAnswer | Neighbour }) {
  if (!last_run) return <Muted>{NO_RUN[kind] ?? "no run"}</Muted>;
  return (
    <>
      <StateBadge state={last_run.state} />{" "}
      <Go to={(task_id ? instanceTabAddress : airflowAddress)(last_run.path)}>
        <Time at={last_run.scheduled} />
      </Go>
    </>
  );
}

// The tab shares the window with Airflow's grid, so a neighbour's facts stand under its name.
const Other = ({ task }: { task: Neighbour }) => (
  <div>
    <TaskLink task={task} /> <NodeMarks node={task} />
    <Facts
      of={{
        Owner: task.owner,
        Schedule: task.schedule,
        Mode: task.rules.join(", "),
        Project: task.project,
        Id: task.id,
      }}
    />
    <Facts of={{ "Last run": <Last of={task} /> }} />
  </div>
);

const Named = ({ entry, notes }: { entry: Input | Output; notes: string[] }) => (
  <>
    {entry.is_table ? (
      <Go to={tableAddress(entry.name)}>
        <Name>{entry.name}</Name>
      </Go>
    ) : (
      <Name>{entry.name}</Name>
    )}
    <Text color="fg.muted" fontSize="xs" title={entry.file}>
      {entry.origin}, line {entry.line}
    </Text>
    {notes.map((note) => (
      <Text key={note} fontSize="xs">
        <Name>{`It ${note}.`}</Name>
      </Text>
    ))}
  </>
);

const keyOf = ({ dag_id, task_id }: TaskId) => `${dag_id}/${task_id}`;

function Neighbours({ node }: { node: NodeAnswer }) {
  const producers = new Set(node.inputs.flatMap((input) => input.producers.map(keyOf)));
  const others = node.upstream.filter((each) => !producers.has(keyOf(each)));
  const tasks = (label: string, items: Neighbour[]) => (
    <Listing label={label} items={items} columns={{ Task: (each) => <Other task={each} /> }} />
  );
  const everything = (list: string) => (
    <Go to={lineageAddress(node, { list })}>List all that is {list}</Go>
  );
  return (
    <>
      {node.file && (
        <Section title="Inputs" aside={everything("upstream")}>
          <Listing
            label="Inputs"
            items={node.inputs}
            columns={{
              Input: (each) => <Named entry={each} notes={each.reads} />,
              "Written by": (each) =>
                each.producers.length ? (
                  each.producers.map((task) => <Other key={keyOf(task)} task={task} />)
                ) : (
                  <Muted>{each.external ? "external" : "none is known, which is an error"}</Muted>
                ),
            }}
          />
        </Section>
      )}
      {(others.length > 0 || !node.file) && (
        <Section title={node.file ? "Also waits for" : "Upstream"}>
          {tasks("Upstream", others)}
        </Section>
      )}
      {node.file && (
        <Section title="Outputs">
          <Listing
            label="Outputs"
            items={node.outputs}
            columns={{
              Output: (each) => <Named entry={each} notes={each.written ? [each.written] : []} />,
              "Read by": ({ name, readers }) => (
                <Flex direction="column">
                  {readers.length ? (
                    <FirstOf label={`Readers of ${name}`} items={readers} first={20}>
                      {(shown) => shown.map((task) => <TaskLink key={keyOf(task)} task={task} />)}
                    </FirstOf>
                  ) : (
                    <Muted>no node</Muted>
                  )}
                </Flex>
              ),
            }}
          />
        </Section>
      )}
      <Section
        title={`Right downstream (${number(node.total_downstream)})`}
        aside={everything("downstream")}
      >
        {tasks("Downstream", node.downstream)}
      </Section>
    </>
  );
}
