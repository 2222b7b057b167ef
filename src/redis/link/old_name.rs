//! Moves a key from its old name to its new one, when the two may lie on different servers.

use std::sync::Arc;

use super::router::Router;
use crate::redis::{
    RedisError,
    namespace::Name,
    order::{Address, Call, Order, Origin, RemoteOp, Reply},
};

/// Reads the state under the old name, runs `orders` from that state, and deletes the old name.
///
/// The old name is deleted last, so a process that does not find it finds the new one.
pub(super) async fn move_and_run(
    router: &Arc<Router>,
    mut orders: Vec<Order>,
) -> Result<Vec<Reply>, RedisError> {
    let address = &orders[0].address;
    let old_name = Name::plain(address.name.old.as_deref().unwrap_or_default());
    let old_address = Address { name: old_name.into(), ..address.clone() };

    let old_state = router.send_one(&old_address, RemoteOp::Export).await?.text;
    let has_old_state = !old_state.is_empty();
    let origin = if has_old_state { Origin::Bytes(old_state) } else { Origin::None };
    for order in &mut orders {
        order.origin = origin.clone();
    }

    let replies = router.send(&Arc::new(Call { orders, is_joint: false })).await?;
    if has_old_state {
        // The orders have run, so their replies count even if this fails.
        _ = router.send_one(&old_address, RemoteOp::Reset).await;
    }
    Ok(replies)
}
