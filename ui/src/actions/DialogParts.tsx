// What the dialogs of all actions have in common.

import { Button, Dialog, Field, Input } from "@chakra-ui/react";
import type { ReactNode } from "react";
import type { RequestError } from "../api/request";
import type { PlanAnswer } from "../api/types";
import { FirstOf, Note, Problem, StillWorking } from "../components/layout";
import { Name, Prose } from "../components/text";
import { inDialogWords, OPTIONS } from "./options";

type Props = { title: string; dismiss: string; confirm?: ReactNode; children: ReactNode };

export const DialogParts = ({ title, dismiss, confirm, children }: Props) => (
  <>
    <Dialog.Header pe={12}>
      <Dialog.Title>
        <Name>{title}</Name>
      </Dialog.Title>
    </Dialog.Header>
    <Dialog.Body display="flex" flexDirection="column" gap={3} minH="140px">
      {children}
    </Dialog.Body>
    <Dialog.Footer>
      <Dialog.ActionTrigger asChild>
        <Button variant="outline" size="sm">
          {dismiss}
        </Button>
      </Dialog.ActionTrigger>
      {confirm}
    </Dialog.Footer>
  </>
);

type Objected = Pick<PlanAnswer, "refusals" | "warnings">;

export function Objections({ to }: { to: Objected }) {
  const notes = (label: string, status: "error" | "warning", texts: string[]) => (
    <FirstOf label={label} items={texts}>
      {(shown) =>
        shown.map((text) => (
          <Note key={text} status={status}>
            <Prose>{inDialogWords(text)}</Prose>
          </Note>
        ))
      }
    </FirstOf>
  );
  return (
    <>
      {notes("Refusals", "error", to.refusals)}
      {notes("Warnings", "warning", to.warnings)}
    </>
  );
}

type NotAppliedProps = { error: RequestError | undefined; preview: Objected | undefined };

/** Why the request failed, unless the preview that was read after it gives the same refusal. */
export const NotApplied = ({ error, preview }: NotAppliedProps) =>
  error && !(error.status === 409 && preview?.refusals.length) && <Problem error={error} />;

type ReasonProps = { isRequired?: boolean; value: string; onChange: (value: string) => void };

export const ReasonField = ({ isRequired, value, onChange }: ReasonProps) => (
  <Field.Root required={isRequired}>
    <Field.Label>
      {OPTIONS.reason} <Field.RequiredIndicator />
    </Field.Label>
    <Input
      size="sm"
      maxLength={600}
      placeholder="It is kept, with your name."
      value={value}
      onChange={(event) => onChange(event.target.value)}
    />
  </Field.Root>
);

type ConfirmProps = {
  isSending: boolean;
  disabled?: boolean;
  onClick: () => void;
  children: ReactNode;
};

export const Confirm = ({ isSending, ...rest }: ConfirmProps) => (
  <>
    {isSending && <StillWorking />}
    <Button colorPalette="brand" size="sm" loading={isSending} {...rest} />
  </>
);
