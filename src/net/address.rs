use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Metadata services outside the link-local range: Alibaba Cloud's, Azure's host agent and Oracle Cloud's old one.
const METADATA_V4: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];

/// Whether an address is link-local or a cloud's metadata service, in any spelling.
pub fn is_forbidden(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_link_local() || METADATA_V4.contains(&v4),
        IpAddr::V6(v6) => {
            // Amazon's and Google's metadata prefixes.
            let metadata = matches!(v6.segments(), [0xfd00, 0x0ec2, ..] | [0xfd20, 0x00ce, ..]);
            v6.is_unicast_link_local() || metadata || embedded_v4(v6).is_some_and(|v4| is_forbidden(v4.into()))
        }
    }
}

fn embedded_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        // NAT64, then 6to4.
        [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
            Some((u32::from(high) << 16 | u32::from(low)).into())
        }
        _ => address.to_ipv4(),
    }
}

#[cfg(test)]
mod tests {
    use super::is_forbidden;

    #[test]
    fn refuses_link_local_and_metadata_addresses_only() {
        let forbidden = [
            "169.254.169.254",
            "169.254.0.1",
            "100.100.100.200",
            "168.63.129.16",
            "fe80::1",
            "fd00:ec2::254",
            "::ffff:169.254.169.254",
            "::169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "2002:a9fe:a9fe::1",
        ];
        let allowed = ["127.0.0.1", "::1", "10.0.0.5", "192.168.1.1", "169.255.0.1", "fd12::1", "2001:db8::1"];
        for (addresses, expected) in [(&forbidden[..], true), (&allowed[..], false)] {
            for address in addresses {
                assert_eq!(is_forbidden(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
