// What `dwdeps check` finds in the project that Airflow has loaded, by cause.
import { Box, Flex, Heading } from "@chakra-ui/react";
import { CircleAlert, TriangleAlert } from "lucide-react";
import { lineageAddress, useAddress } from "../addresses";
import { useAnswer } from "../api/request";
import type { FindingsAnswer, PlacedFinding } from "../api/types";
import { LinkButton } from "../components/CauseCard";
import { DagsLeftOut } from "../components/DagsLeftOut";
import { Check, SearchField } from "../components/fields";
import { Empty, FirstOf, Fold, Listing, Loaded, Row } from "../components/layout";
import { Mark } from "../components/status";
import { TaskLink } from "../components/tasks";
import { Muted, Name, Prose } from "../components/text";
import { counted, number } from "../words";

export function Findings() {
  return (
    <Loaded asked={useAnswer("findings", {}, { refreshInterval: 30_000 })}>
      {(answer) => (
        <>
          <DagsLeftOut of={answer} />
          {answer.findings.length > 0 && <Causes answer={answer} />}
          {![answer.findings, answer.unreadable_dags, answer.unimportable_dags].flat().length && (
            <Empty title="No findings">
              The workflows that you may read had no error and no warning when Airflow last read
              them.
            </Empty>
          )}
        </>
      )}
    </Loaded>
  );
}

const textOf = ({ code, file, message, node }: PlacedFinding) =>
  [code, file, message, node.name, node.owner].join(" ").toLowerCase();

function Causes({ answer: { errors, warnings, findings } }: { answer: FindingsAnswer }) {
  const [params, change] = useAddress();
  const [q, onlyErrors] = [params.get("q") ?? "", params.has("errors")];
  const words = q.toLowerCase().split(/\s+/);
  const fits = (each: PlacedFinding) =>
    (!onlyErrors || each.severity === "error") && words.every((w) => textOf(each).includes(w));
  const groups = [...Map.groupBy(findings, (each) => each.cause)];
  const shown = groups.filter(([, group]) => group.some(fits));
  return (
    <>
      <Row>
        <Heading as="h1" size="xl">
          {counted(errors, "error")}, {counted(warnings, "warning")}
        </Heading>
        <Box me="auto">
          <Muted>from {counted(groups.length, "cause")}</Muted>
        </Box>
        <SearchField
          label="Node, owner or text"
          value={q}
          onChange={(text) => change({ q: text }, { replace: true })}
        />
        <Check isOn={onlyErrors} onChange={(isOn) => change({ errors: isOn })}>
          Only errors
        </Check>
      </Row>
      <FirstOf label="Causes" items={shown}>
        {(part) =>
          part.map(([at, group]) => {
            const cause = findings[at];
            return (
              cause && <CauseOf key={at} cause={cause} rest={group.filter((f) => f !== cause)} />
            );
          })
        }
      </FirstOf>
      {!shown.length && <Empty title="No finding fits" />}
      {errors + warnings > findings.length && (
        <Muted>
          <Prose>{`These are the first ${number(findings.length)}. \`dwdeps check\` lists all.`}</Prose>
        </Muted>
      )}
    </>
  );
}

const Where = ({ node, nodes, file, line }: PlacedFinding) => (
  <span>
    {node.dag_id !== null && <TaskLink task={node} />}{" "}
    <Muted>
      {nodes > 1 && `and ${number(nodes - 1)} more, `}
      <Name>{`${file}:${line}`}</Name>
    </Muted>
  </span>
);

function CauseOf({ cause, rest }: { cause: PlacedFinding; rest: PlacedFinding[] }) {
  const { severity, code, node, message, file, line } = cause;
  const isError = severity === "error";
  const isRepeated = rest.every((each) => each.message === message);
  return (
    <Flex as="article" direction="column" gap={1} borderTopWidth={1} pt={2}>
      <Row>
        <Mark colour={isError ? "red" : "yellow"} icon={isError ? CircleAlert : TriangleAlert}>
          {severity}: {code}
        </Mark>
        <Where {...cause} />
        {isError && node.dag_id !== null && (
          <Box ms="auto">
            <LinkButton to={lineageAddress(node, { list: "downstream" })}>
              What it holds back
            </LinkButton>
          </Box>
        )}
      </Row>
      <Prose>{message}</Prose>
      {rest.length > 0 && (
        <Fold
          name={`${file} ${line} ${message}`}
          summary={
            isRepeated
              ? `Also in ${counted(rest.length, "other place")}`
              : `${counted(rest.length, "further error follows", "further errors follow")} from it`
          }
        >
          <Listing
            label={`Findings of ${file}:${line}`}
            items={rest}
            columns={{
              Where,
              ...(!isRepeated && {
                Message: (each: PlacedFinding) => <Prose>{each.message}</Prose>,
              }),
            }}
          />
        </Fold>
      )}
    </Flex>
  );
}
