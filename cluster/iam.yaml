AWSTemplateFormatVersion: "2010-09-09"
Description: Roles and a security group for prep's Ray clusters. Nothing here is billed. configure.py deploys it.

Parameters:
  Input:
    Type: String
    Description: The input's S3 URI without s3:// and without a last slash, such as my-bucket/glint360k.
    AllowedPattern: "[a-z0-9.-]+(/[^/*?$]+)*"
  Output:
    Type: String
    Description: The output's S3 URI, in the same form.
    AllowedPattern: "[a-z0-9.-]+(/[^/*?$]+)*"
  FolderMarkers:
    Type: String
    Description: >-
      The ARNs of the checkpoints' folder and of each folder above it, each with its last slash.
      They are joined by $, because a folder's name may hold a comma.
    AllowedPattern: "arn:[^*?$]+/([$]arn:[^*?$]+/)*"
  SshFrom:
    Type: String
    Description: The only addresses that may reach the nodes, such as 203.0.113.7/32.
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/([89]|[12]\d|3[0-2])'
  Vpc:
    Type: AWS::EC2::VPC::Id
    Description: Nodes start in its public subnets.

Resources:
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one address range, and everything between nodes
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom}

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"

  Data:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read the input, and write the output
      Roles: [!Ref HeadRole, !Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # No condition on the prefix: with one, S3 answers 403 for an absent key, and a job looks for many.
          - Sid: List
            Effect: Allow
            Action: s3:ListBucket
            Resource:
              - !Sub ["arn:${AWS::Partition}:s3:::${Bucket}", {Bucket: !Select [0, !Split ["/", !Ref Input]]}]
              - !Sub ["arn:${AWS::Partition}:s3:::${Bucket}", {Bucket: !Select [0, !Split ["/", !Ref Output]]}]
              # The same bucket again, unless the output is a whole bucket.
              - !Sub
                - "arn:${AWS::Partition}:s3:::${Bucket}"
                - Bucket: !Select [0, !Split ["/", !Sub "${Output}-checkpoints"]]
          - Sid: ReadInput
            Effect: Allow
            Action: s3:GetObject
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Input}
              - !Sub arn:${AWS::Partition}:s3:::${Input}/*
          # Readers ask whether the output is a file before they list it as a folder.
          - Sid: LookAtOutput
            Effect: Allow
            Action: s3:GetObject
            Resource: !Sub arn:${AWS::Partition}:s3:::${Output}
          - Sid: WriteOutput
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Output}/*
          - Sid: WriteCheckpoints
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Output}-checkpoints
              - !Sub arn:${AWS::Partition}:s3:::${Output}-checkpoints/*
          # Ray Train makes its folder through pyarrow, which puts an empty object for every folder on the way.
          - Sid: MarkFolders
            Effect: Allow
            Action: s3:PutObject
            Resource: !Split ["$", !Ref FolderMarkers]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}

  Launch:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Start and end the workers of clusters named prep-*
      Roles: [!Ref HeadRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Look
            Effect: Allow
            Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes]
            Resource: "*"
          - Sid: FindImages
            Effect: Allow
            Action: ssm:GetParameters
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
          - Sid: StartTaggedWorkers
            Effect: Allow
            Action: ec2:RunInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringLike: {aws:RequestTag/ray-cluster-name: prep-*}
          - Sid: UseWhatWorkersNeed
            Effect: Allow
            Action: ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes.GroupId}
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: TagAtStart
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {ec2:CreateAction: RunInstances}
          - Sid: ManageOwnNodes
            Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringLike: {aws:ResourceTag/ray-cluster-name: prep-*}
          - Sid: GiveWorkersTheirRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !GetAtt WorkerRole.Arn
            Condition:
              StringEquals: {iam:PassedToService: ec2.amazonaws.com}
          # An account's first spot request creates this role.
          - Sid: FirstSpotRequest
            Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
            Condition:
              StringEquals: {iam:AWSServiceName: spot.amazonaws.com}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HeadRole]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]

Outputs:
  SecurityGroup:
    Value: !GetAtt Nodes.GroupId
  HeadProfile:
    Value: !Ref HeadProfile
  WorkerProfile:
    Value: !Ref WorkerProfile
