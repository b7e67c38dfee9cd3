AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Callgate checks, approves, runs once and audits the tool calls of AI agents.

# This is the only description of the system: `callgate dev` builds its local stack from it.

Parameters:
  IntakeConcurrency:
    Type: Number
    Default: 200
    MinValue: 0
    Description: >-
      Most agent requests served at once, so that waiting requests cannot take the capacity of the work that they wait
      for. 0 sets no cap, which an account with a low concurrency quota needs.
  AuditLockDays:
    Type: Number
    Default: 400
    MinValue: 1
    Description: How long archived audit records and checkpoints cannot be deleted.
  AuditLockMode:
    Type: String
    Default: GOVERNANCE
    AllowedValues: [GOVERNANCE, COMPLIANCE]
    Description: Under GOVERNANCE, an administrator with the right can lift the lock. Under COMPLIANCE, nobody can.
  StdioLayerArn:
    Type: String
    Default: ""
    Description: A Lambda layer with the programs of your stdio servers, if you have any.

Conditions:
  HasStdioLayer: !Not [!Equals [!Ref StdioLayerArn, ""]]
  CapIntake: !Not [!Equals [!Ref IntakeConcurrency, 0]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: app.handler
    MemorySize: 512
    Timeout: 30
    Layers: [!Ref CoreLayer]
    Environment:
      Variables:
        CALLGATE_CALLS_TABLE: !Ref ToolRequests
        CALLGATE_STAGING_TABLE: !Ref StagingBuffer
        CALLGATE_SESSIONS_TABLE: !Ref Sessions
        CALLGATE_CONNECTIONS_TABLE: !Ref Connections
        CALLGATE_KEYS_TABLE: !Ref Idempotency
        CALLGATE_BREAKERS_TABLE: !Ref Breakers
        CALLGATE_TOOLS_TABLE: !Ref Tools
        CALLGATE_AUDIT_TABLE: !Ref Audit
        CALLGATE_EXECUTION_QUEUE: !Ref ExecutionQueue
        CALLGATE_AUDIT_QUEUE: !Ref AuditQueue
        CALLGATE_NOTIFICATION_QUEUE: !Ref NotificationQueue
        CALLGATE_CONNECTION_QUEUE: !Ref ConnectionQueue
        CALLGATE_APPROVAL_WORKFLOW: !Ref ApprovalWorkflow
        CALLGATE_BUCKET: !Ref Bucket
        CALLGATE_CREDENTIALS_KEY: !GetAtt CredentialsKey.Arn
        CALLGATE_DIGEST_SECRET: !Ref DigestSecret
        CALLGATE_ARCHIVE_BUCKET: !Ref AuditArchive
        CALLGATE_SIGNING_KEY: !GetAtt SigningKey.Arn

Resources:
  # ---------------------------------------------------------------- functions

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: python3.13, BuildArchitecture: arm64}
    Properties:
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]

  Api:
    Type: AWS::Serverless::HttpApi

  Intake:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/intake
      ReservedConcurrentExecutions: !If [CapIntake, !Ref IntakeConcurrency, !Ref AWS::NoValue]
      Events:
        Health: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /healthz}}
        CallTool: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/tools/call}}
        GetCall: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/v1/calls/{call_id}"}}
        Cancel: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/v1/operations/{operation_id}/cancel"}}
        ListCapabilities: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/capabilities}}
        SearchCapabilities: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/capabilities/search}}
        GetCapability: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/v1/capabilities/{capability_id}"}}
        Explain: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/policy/explain}}
        CallBatch: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/tools/batch_call}}
        GetBatch: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/v1/batches/{batch_id}"}}
        ListToolCalls: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/api/v1/sessions/{session_id}/tool-calls"}}
        Stage: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/api/v1/sessions/{session_id}/tool-calls"}}
        Dispatch: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/api/v1/sessions/{session_id}/tool-calls/{tool_call_ref}/dispatch"}}
        Discard: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: DELETE, Path: "/api/v1/sessions/{session_id}/tool-calls/{tool_call_ref}"}}
        Connections: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/connections}}
        GoOnWaiting: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/v1/connections/waits/{wait_id}"}}
        Mcp: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /mcp}}
        ResourceMetadata: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /.well-known/oauth-protected-resource}}
        McpResourceMetadata: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /.well-known/oauth-protected-resource/mcp}}
        OpenApi: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /openapi.json}}
        AnythingElse: {Type: HttpApi, Properties: {ApiId: !Ref Api}}
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref AdmitPolicy
        - !Ref ChangeConnectionsPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: [!GetAtt Idempotency.Arn, !GetAtt StagingBuffer.Arn, !GetAtt Sessions.Arn]
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: [!GetAtt ToolRequests.Arn, !GetAtt StagingBuffer.Arn]}
            - Effect: Allow
              Action: dynamodb:Query
              Resource:
                - !Sub "${ToolRequests.Arn}/index/by_request"
                - !Sub "${ToolRequests.Arn}/index/by_session"
                - !Sub "${Connections.Arn}/index/by_request"
                - !Sub "${StagingBuffer.Arn}/index/by_request"
                - !Sub "${StagingBuffer.Arn}/index/by_session"

  Executor:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/executor
      MemorySize: 1024  # a result may be 32 MiB, and is held several times over while it is parsed
      Timeout: 900
      RecursiveLoop: Allow  # a batch is a chain of up to 100 messages, and Lambda would cut it at 16
      Environment: {Variables: {CALLGATE_STDIO_RUNNER: !GetAtt StdioRunner.Arn}}
      Events:
        Work:
          Type: SQS
          Properties:
            Queue: !GetAtt ExecutionQueue.Arn
            BatchSize: 1  # one call may take 14 minutes, and must not hold up another
            FunctionResponseTypes: [ReportBatchItemFailures]
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref AdmitPolicy
        - !Ref ReadSecretsPolicy
        - !Ref ChangeConnectionsPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: [!GetAtt Breakers.Arn, !GetAtt Tools.Arn, !GetAtt Idempotency.Arn, !GetAtt StagingBuffer.Arn]
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt ToolRequests.Arn}
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/catalog/*"}
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt StdioRunner.Arn}
            # lambdaServers reach only the functions that are tagged for this stack.
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !Sub "arn:${AWS::Partition}:lambda:*:${AWS::AccountId}:function:*"
              Condition: {StringEquals: {"aws:ResourceTag/callgate": !Ref AWS::StackName}}
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": [upstream, oauth_client, tokens]}}
            - Effect: Allow
              Action: kms:Encrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": tokens}}
            - Effect: Allow
              Action: dynamodb:Query
              Resource: [!Sub "${Connections.Arn}/index/by_connector", !Sub "${Connections.Arn}/index/by_user"]

  # It runs other people's programs, so it has no policy.
  StdioRunner:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/stdio_runner
      MemorySize: 1024
      Timeout: 900
      TenancyConfig: {TenantIsolationMode: PER_TENANT}  # an instance serves one server, and one account of it
      Layers: [!If [HasStdioLayer, !Ref StdioLayerArn, !Ref AWS::NoValue]]

  ApprovalCallback:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/approval_callback
      Events:
        List: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/approvals}}
        Get: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: "/v1/approvals/{approval_id}"}}
        Approve: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/v1/approvals/{approval_id}/approve"}}
        Reject: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/v1/approvals/{approval_id}/reject"}}
        FromWebhook: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/callbacks/webhook}}
        FromSlack: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/callbacks/slack}}
        Workflow:
          Type: SQS
          Properties:
            Queue: !GetAtt ApprovalQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref AdmitPolicy
        - !Ref ReadSecretsPolicy
        - Statement:
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt ToolRequests.Arn}
            - {Effect: Allow, Action: dynamodb:Query, Resource: !Sub "${ToolRequests.Arn}/index/by_approval"}
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": [callback, slack]}}

  Console:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/console
      Environment: {Variables: {CALLGATE_CHECKPOINTER: !GetAtt Checkpointer.Arn}}
      # Each event adds to the function's resource policy, which holds 20 KB. Hence the greedy paths.
      Events:
        ListCalls: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/calls}}
        Resolve: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/v1/calls/{call_id}/resolve"}}
        Suspensions: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: ANY, Path: /v1/suspensions}}
        Lift: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: DELETE, Path: "/v1/suspensions/{suspension_id}"}}
        ListServers: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/servers}}
        OneServer: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: "/v1/servers/{proxy+}"}}
        ListChanges: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/tools/changes}}
        AcceptChanges: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/tools/accept}}
        ListAccounts: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /v1/accounts}}
        Disconnect: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: DELETE, Path: "/v1/accounts/{account_id}"}}
        Offboard: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: POST, Path: /v1/offboard}}
        AuditLog: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: ANY, Path: "/v1/audit/{proxy+}"}}
        Connect: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: ANY, Path: "/connect/{proxy+}"}}
        Home: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: GET, Path: /console}}
        Pages: {Type: HttpApi, Properties: {ApiId: !Ref Api, Method: ANY, Path: "/console/{proxy+}"}}
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref ChangeConnectionsPolicy
        - !Ref ReadSecretsPolicy
        - !Ref AdmitPolicy
        - !Ref ReadCheckpointsPolicy
        - Statement:
            - {Effect: Allow, Action: [dynamodb:GetItem, dynamodb:PutItem], Resource: !GetAtt Sessions.Arn}
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt StagingBuffer.Arn}
            - Effect: Allow
              Action: dynamodb:Query
              Resource:
                - !Sub "${ToolRequests.Arn}/index/by_approval"
                - !Sub "${ToolRequests.Arn}/index/by_session"
                - !Sub "${StagingBuffer.Arn}/index/by_session"
            - Effect: Allow
              Action: kms:Encrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": [oauth_client, tokens]}}
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": oauth_client}}
            - Effect: Allow
              Action: dynamodb:Query
              Resource: [!Sub "${Connections.Arn}/index/by_connector", !Sub "${Connections.Arn}/index/by_user"]
            - {Effect: Allow, Action: [dynamodb:GetItem, dynamodb:PutItem], Resource: [!GetAtt Breakers.Arn, !GetAtt Tools.Arn]}
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: [!GetAtt ToolRequests.Arn, !GetAtt Breakers.Arn]}
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/catalog/*"}
            - {Effect: Allow, Action: dynamodb:Query, Resource: !Sub "${ToolRequests.Arn}/index/by_state"}
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
              Resource: [!GetAtt Audit.Arn, !Sub "${Audit.Arn}/index/*"]
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Checkpointer.Arn}

  Relay:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/relay
      Events:
        # Giving up on a batch loses nothing: events stay on their item until they are logged, and the sweeper resends them.
        CallChanges:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt ToolRequests.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            MaximumRetryAttempts: 5
            FunctionResponseTypes: [ReportBatchItemFailures]
            FilterCriteria: {Filters: [{Pattern: '{"dynamodb": {"NewImage": {"announce": {"S": ["yes"]}}}}'}]}
            DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt DeadLetters.Arn}}
        BreakerChanges:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Breakers.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            MaximumRetryAttempts: 5
            FunctionResponseTypes: [ReportBatchItemFailures]
            FilterCriteria: {Filters: [{Pattern: '{"dynamodb": {"NewImage": {"announce": {"S": ["yes"]}}}}'}]}
            DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt DeadLetters.Arn}}
        ToolChanges:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Tools.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            MaximumRetryAttempts: 5
            FunctionResponseTypes: [ReportBatchItemFailures]
            FilterCriteria: {Filters: [{Pattern: '{"dynamodb": {"NewImage": {"announce": {"S": ["yes"]}}}}'}]}
            DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt DeadLetters.Arn}}
        ConnectionChanges:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Connections.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 100
            MaximumRetryAttempts: 5
            FunctionResponseTypes: [ReportBatchItemFailures]
            FilterCriteria: {Filters: [{Pattern: '{"dynamodb": {"NewImage": {"announce": {"S": ["yes"]}}}}'}]}
            DestinationConfig: {OnFailure: {Type: SQS, Destination: !GetAtt DeadLetters.Arn}}
      Policies:
        - !Ref ReadConfigPolicy
        - Statement:
            - {Effect: Allow, Action: sqs:SendMessage, Resource: [!GetAtt AuditQueue.Arn, !GetAtt NotificationQueue.Arn]}

  AuditWriter:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/audit_writer
      Events:
        Events:
          Type: SQS
          Properties:
            Queue: !GetAtt AuditQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
      Policies:
        - !Ref ReadConfigPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource:
                [!GetAtt ToolRequests.Arn, !GetAtt Breakers.Arn, !GetAtt Tools.Arn, !GetAtt Connections.Arn]
            - {Effect: Allow, Action: [dynamodb:Query, dynamodb:PutItem], Resource: !GetAtt Audit.Arn}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/payloads/*"}

  Checkpointer:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/checkpointer
      MemorySize: 1769  # a whole core, for hashing
      Timeout: 300
      Events:
        EveryFiveMinutes: {Type: Schedule, Properties: {Schedule: rate(5 minutes)}}
      Policies:
        - !Ref ReadCheckpointsPolicy
        - Statement:
            - {Effect: Allow, Action: dynamodb:Query, Resource: !GetAtt Audit.Arn}
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${AuditArchive.Arn}/*"}
            - {Effect: Allow, Action: kms:Sign, Resource: !GetAtt SigningKey.Arn}

  Notifier:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/notifier
      Environment: {Variables: {CALLGATE_URL: !Sub "https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}"}}
      Events:
        Notifications:
          Type: SQS
          Properties:
            Queue: !GetAtt NotificationQueue.Arn
            BatchSize: 1  # each sets its own time for the next try
            FunctionResponseTypes: [ReportBatchItemFailures]
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ReadSecretsPolicy
        - Statement:
            - {Effect: Allow, Action: sqs:ChangeMessageVisibility, Resource: !GetAtt NotificationQueue.Arn}
            - {Effect: Allow, Action: [dynamodb:GetItem, dynamodb:PutItem], Resource: !GetAtt ToolRequests.Arn}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/payloads/*"}
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": [webhook, slack]}}

  ConnectionPoller:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/connection_poller
      RecursiveLoop: Allow  # each poll sends the next, up to a deadline, and Lambda would cut the chain at 16
      Events:
        Polls:
          Type: SQS
          Properties:
            Queue: !GetAtt ConnectionQueue.Arn
            BatchSize: 1  # a slow provider must not hold up another's poll
            FunctionResponseTypes: [ReportBatchItemFailures]
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref ChangeConnectionsPolicy
        - !Ref ReadSecretsPolicy
        - Statement:
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt ToolRequests.Arn}
            - {Effect: Allow, Action: dynamodb:Query, Resource: !Sub "${ToolRequests.Arn}/index/by_state"}
            - Effect: Allow
              Action: kms:Encrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": tokens}}
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !GetAtt CredentialsKey.Arn
              Condition: {StringEquals: {"kms:EncryptionContext:purpose": [oauth_client, tokens]}}

  Sweeper:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/sweeper
      Timeout: 60
      Events:
        EveryMinute: {Type: Schedule, Properties: {Schedule: rate(1 minute)}}
      Policies:
        - !Ref ReadConfigPolicy
        - !Ref ChangeCallsPolicy
        - !Ref ChangeConnectionsPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: [!GetAtt Breakers.Arn, !GetAtt Tools.Arn, !GetAtt StagingBuffer.Arn]
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt ToolRequests.Arn}
            - Effect: Allow
              Action: dynamodb:Query
              Resource:
                - !Sub "${ToolRequests.Arn}/index/by_due"
                - !Sub "${ToolRequests.Arn}/index/by_state"
                - !Sub "${StagingBuffer.Arn}/index/by_due"
                - !Sub "${Connections.Arn}/index/by_due"
                - !Sub "${Connections.Arn}/index/by_user"
                - !Sub "${Breakers.Arn}/index/by_due"
                - !Sub "${Tools.Arn}/index/by_due"
            - {Effect: Allow, Action: sqs:SendMessage, Resource: [!GetAtt AuditQueue.Arn, !GetAtt NotificationQueue.Arn]}

  ApprovalWorkflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      DefinitionUri: functions/approval.asl.json
      DefinitionSubstitutions:
        Partition: !Ref AWS::Partition
        ApprovalQueueUrl: !Ref ApprovalQueue
        ExecutionQueueUrl: !Ref ExecutionQueue
      Policies:
        - Statement:
            - {Effect: Allow, Action: sqs:SendMessage, Resource: [!GetAtt ApprovalQueue.Arn, !GetAtt ExecutionQueue.Arn]}

  # ---------------------------------------------------------------- permissions that functions share

  ReadConfigPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: dynamodb:Query, Resource: !GetAtt Tools.Arn}
          - {Effect: Allow, Action: s3:GetObject, Resource: [!Sub "${Bucket.Arn}/config/*", !Sub "${Bucket.Arn}/catalog/*"]}

  # Whoever commits a transition also does what the new state asks for.
  ChangeCallsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [dynamodb:GetItem, dynamodb:PutItem], Resource: !GetAtt ToolRequests.Arn}
          - {Effect: Allow, Action: dynamodb:GetItem, Resource: !GetAtt Connections.Arn}
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/payloads/*"}
          - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt ExecutionQueue.Arn}
          - {Effect: Allow, Action: [states:StartExecution, states:SendTaskSuccess], Resource: !Ref ApprovalWorkflow}

  ChangeConnectionsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem], Resource: !GetAtt Connections.Arn}
          - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt ConnectionQueue.Arn}

  # To accept arguments, from an agent, a batch's step or an approver's edit.
  AdmitPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${Bucket.Arn}/payloads/*"}
          - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref DigestSecret}
          - {Effect: Allow, Action: [dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:UpdateItem], Resource: !GetAtt Breakers.Arn}

  ReadCheckpointsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:ListBucketVersions, Resource: !GetAtt AuditArchive.Arn}
          - Effect: Allow
            Action: s3:GetObjectVersion
            Resource: [!Sub "${AuditArchive.Arn}/checkpoints/*", !Sub "${AuditArchive.Arn}/excerpts/*"]
          - {Effect: Allow, Action: kms:GetPublicKey, Resource: !GetAtt SigningKey.Arn}

  # ${secret:NAME} reaches only the secrets that are tagged for this stack.
  ReadSecretsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub "arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:*"
            Condition: {StringEquals: {"aws:ResourceTag/callgate": !Ref AWS::StackName}}

  # ---------------------------------------------------------------- queues
  # A message stays invisible for six times its function's time-out. Recovery does not wait for that: the sweeper resends.

  ExecutionQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 5400
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 5}

  ApprovalQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 180
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 5}

  ConnectionQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 180
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 5}

  AuditQueue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      VisibilityTimeout: 180
      RedrivePolicy: {deadLetterTargetArn: !GetAtt AuditDeadLetters.Arn, maxReceiveCount: 5}

  # One group for each call and target, so that a call's notifications arrive in order.
  NotificationQueue:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      VisibilityTimeout: 180
      MessageRetentionPeriod: 1209600
      # With pauses that double up to an hour, these tries last for about three days.
      RedrivePolicy: {deadLetterTargetArn: !GetAtt NotificationDeadLetters.Arn, maxReceiveCount: 82}

  NotificationDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  AuditDeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      FifoQueue: true
      MessageRetentionPeriod: 1209600

  # ---------------------------------------------------------------- data

  ToolRequests:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: position, AttributeType: S}
        - {AttributeName: session_key, AttributeType: S}
        - {AttributeName: state_key, AttributeType: S}
        - {AttributeName: approval_key, AttributeType: S}
        - {AttributeName: request_key, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: due_at, AttributeType: "N"}
      GlobalSecondaryIndexes:
        - IndexName: by_session
          KeySchema: [{AttributeName: session_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_state
          KeySchema: [{AttributeName: state_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_approval
          KeySchema: [{AttributeName: approval_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_request
          KeySchema: [{AttributeName: request_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_due
          KeySchema: [{AttributeName: due_shard, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  StagingBuffer:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: position, AttributeType: S}
        - {AttributeName: session_key, AttributeType: S}
        - {AttributeName: request_key, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: due_at, AttributeType: "N"}
      GlobalSecondaryIndexes:
        - IndexName: by_session
          KeySchema: [{AttributeName: session_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_request
          KeySchema: [{AttributeName: request_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_due
          KeySchema: [{AttributeName: due_shard, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Sessions:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Idempotency:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Breakers:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: due_at, AttributeType: "N"}
      GlobalSecondaryIndexes:
        - IndexName: by_due
          KeySchema: [{AttributeName: due_shard, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Tools:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: scope, KeyType: HASH}, {AttributeName: id, KeyType: RANGE}]
      AttributeDefinitions:
        - {AttributeName: scope, AttributeType: S}
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: due_at, AttributeType: "N"}
      GlobalSecondaryIndexes:
        - IndexName: by_due
          KeySchema: [{AttributeName: due_shard, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Connections:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      AttributeDefinitions:
        - {AttributeName: id, AttributeType: S}
        - {AttributeName: position, AttributeType: S}
        - {AttributeName: connector_key, AttributeType: S}
        - {AttributeName: user_key, AttributeType: S}
        - {AttributeName: request_key, AttributeType: S}
        - {AttributeName: due_shard, AttributeType: "N"}
        - {AttributeName: due_at, AttributeType: "N"}
      GlobalSecondaryIndexes:
        - IndexName: by_connector
          KeySchema: [{AttributeName: connector_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_user
          KeySchema: [{AttributeName: user_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_request
          KeySchema: [{AttributeName: request_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: by_due
          KeySchema: [{AttributeName: due_shard, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      StreamSpecification: {StreamViewType: NEW_IMAGE}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Audit:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: seq, KeyType: RANGE}]
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: seq, AttributeType: "N"}
        - {AttributeName: chain_key, AttributeType: S}
        - {AttributeName: trace_key, AttributeType: S}
        - {AttributeName: actor_key, AttributeType: S}
        - {AttributeName: type_key, AttributeType: S}
        - {AttributeName: status_key, AttributeType: S}
        - {AttributeName: capability_key, AttributeType: S}
        - {AttributeName: server_key, AttributeType: S}
        - {AttributeName: position, AttributeType: S}
      GlobalSecondaryIndexes:
        - IndexName: by_chain
          KeySchema: [{AttributeName: chain_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_trace
          KeySchema: [{AttributeName: trace_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_actor
          KeySchema: [{AttributeName: actor_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_type
          KeySchema: [{AttributeName: type_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_status
          KeySchema: [{AttributeName: status_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_capability
          KeySchema: [{AttributeName: capability_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
        - IndexName: by_server
          KeySchema: [{AttributeName: server_key, KeyType: HASH}, {AttributeName: position, KeyType: RANGE}]
          Projection: {ProjectionType: ALL}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      LifecycleConfiguration:
        Rules:
          # The longest that a batch can take, plus the longest that a key can then replay it.
          - {Id: payloads, Status: Enabled, Prefix: payloads/, ExpirationInDays: 155}

  AuditArchive:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      VersioningConfiguration: {Status: Enabled}
      ObjectLockEnabled: true
      ObjectLockConfiguration:
        ObjectLockEnabled: Enabled
        Rule: {DefaultRetention: {Mode: !Ref AuditLockMode, Days: !Ref AuditLockDays}}

  SigningKey:
    Type: AWS::KMS::Key
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: Signs the checkpoints of Callgate's audit log.
      KeySpec: ECC_NIST_P256
      KeyUsage: SIGN_VERIFY

  CredentialsKey:
    Type: AWS::KMS::Key
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: Encrypts the credentials in Callgate's configuration, and users' tokens.
      EnableKeyRotation: true

  DigestSecret:
    Type: AWS::SecretsManager::Secret
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Description: Keys the digests of arguments, so that redacted values cannot be guessed from the audit log.
      GenerateSecretString: {PasswordLength: 64, ExcludePunctuation: true}

Outputs:
  ApiUrl:
    Value: !Sub "https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}"
  SettingsFrom:
    Description: The function from whose environment `callgate config apply --stack` learns the stack's resources.
    Value: !Ref Console
