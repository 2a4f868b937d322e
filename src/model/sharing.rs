//! Who may do what with one pipeline.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;
use uuid::Uuid;

use super::account::{Actor, Role};
use super::word_enum;

word_enum! {
    /// With `workspace`, members have it by their roles. With `private`, only its owner, admins and those with a share do.
    #[derive(Default)]
    pub enum Visibility { #[default] Workspace, Private }
}

word_enum! {
    /// Each includes the one before it. `runner` runs and cancels. `editor` also edits, versions, publishes and pauses.
    pub enum ShareRole { Viewer, Runner, Editor }
}

word_enum! {
    pub enum PipelineAction { View, Run, Cancel, Pause, Publish, Edit, Reset, Delete, Share }
}

/// The least role that may do something, and the least share that may, if any does.
#[derive(Debug, Clone, Copy)]
pub struct Need(pub Role, pub Option<ShareRole>);

/// Where one caller stands with one pipeline.
#[derive(Debug, Clone, Copy)]
pub struct Footing {
    pub role: Role,
    pub is_owner: bool,
    pub visibility: Visibility,
    pub share: Option<ShareRole>,
}

impl Footing {
    pub fn meets(self, Need(role, share): Need) -> bool {
        // A private pipeline gives others no more than their share does, however high their role.
        let has_it_by_role =
            self.governs() || self.visibility == Visibility::Workspace || self.share == Some(ShareRole::Editor);
        (has_it_by_role && self.role >= role) || (share.is_some() && self.share >= share)
    }

    pub fn governs(self) -> bool {
        self.is_owner || self.role == Role::Admin
    }

    pub fn allows(self, action: PipelineAction) -> bool {
        use PipelineAction as Action;
        match action {
            Action::View => self.meets(Need(Role::Viewer, Some(ShareRole::Viewer))),
            Action::Run | Action::Cancel => self.meets(Need(Role::Operator, Some(ShareRole::Runner))),
            Action::Pause => self.meets(Need(Role::Operator, Some(ShareRole::Editor))),
            Action::Publish | Action::Edit => self.meets(Need(Role::Integrator, Some(ShareRole::Editor))),
            Action::Reset => self.meets(Need(Role::Integrator, None)),
            Action::Delete | Action::Share => self.governs() && self.role >= Role::Integrator,
        }
    }

    pub fn actions(self) -> Vec<PipelineAction> {
        PipelineAction::VARIANTS.iter().copied().filter(|action| self.allows(*action)).collect()
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Share {
    pub member_id: Uuid,
    pub email: String,
    pub role: ShareRole,
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct NewShare {
    /// A member's id or email address.
    #[schema(max_length = 254)]
    pub member: String,
    pub role: ShareRole,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct EditLock {
    pub holder: Actor,
    pub taken_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
}

#[derive(Debug, Deserialize, ToSchema)]
pub struct LockRequest {
    /// How long it holds from now.
    #[schema(minimum = 1, maximum = 86400, default = 300)]
    pub seconds: Option<u32>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct LockState {
    /// Null while nobody holds it.
    #[schema(required)]
    pub lock: Option<EditLock>,
}
