export type JobErrorCode =
  | 'BAD_ARGS'
  | 'PATH_NOT_ALLOWED'
  | 'FILE_NOT_FOUND'
  | 'FILE_CHANGED'
  | 'CHECKSUM_MISMATCH'
  | 'TRANSFER_FAILED'
  | 'QUEUE_FULL'
  | 'CANNOT_START'
  | 'JOB_NOT_FOUND';

/** Why a request is refused, or a job fails. */
export class JobError extends Error {
  constructor(
    readonly code: JobErrorCode,
    message: string,
  ) {
    super(message);
  }
}
